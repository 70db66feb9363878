// Hides the cases and finds that the search and the filters leave out, wherever the page shows them.
const filters = document.getElementById("case-filters");
const clearButton = document.getElementById("clear-filters");
const entries = [...document.querySelectorAll("#all-cases li")];
const finds = [...document.querySelectorAll("#sweep-finds [data-words]")];
// So that to_json finds toJSON, and scikit_learn finds scikit-learn.
const folded = (text) => text.toLowerCase().replace(/[-_"“”]|\(\)/g, "");

function matches({ dataset }) {
  const has = (list, wanted) => !wanted || list.split(" ").map(plainName).includes(plainName(wanted));
  const words = folded(dataset.words);
  return (
    has(dataset.libraries, filters.library.value) &&
    has(dataset.verdicts, filters.verdict.value) &&
    folded(filters.q.value).split(/[\s:]+/).every((word) => words.includes(word))
  );
}

function applyFilters() {
  const filtered = [...filters.elements].some((field) => field.value);
  const shown = new Set(entries.filter(matches).map((entry) => entry.dataset.case));
  for (const element of document.querySelectorAll("[data-case]")) element.hidden = !shown.has(element.dataset.case);
  for (const find of finds) find.hidden = !matches(find);
  const groups = [...document.querySelectorAll("#sweep-finds .group")];
  // A sweep that found nothing is still news to whoever asks about its library alone.
  const onlyLibrary = !filters.q.value && !filters.verdict.value && filters.library.value;
  const isAskedFor = (group) => onlyLibrary && plainName(group.dataset.library ?? "") === plainName(onlyLibrary);
  for (const group of groups) {
    group.hidden = filtered && !isAskedFor(group) && !group.querySelector("li:not([hidden])");
  }
  if (groups.length) document.getElementById("no-finds").hidden = groups.some((group) => !group.hidden);

  const shownFinds = finds.filter((find) => !find.hidden).length;
  const part = (count, all, name) => `${filtered ? `${count} of ` : ""}${all} ${name}${all === 1 ? "" : "s"}`;
  let count = part(shown.size, entries.length, "case");
  if (finds.length) count += `, and ${part(shownFinds, finds.length, "leak")} from nightly sweeps`;
  if (filtered) count = shown.size + shownFinds ? `Showing ${count}` : "Nothing matches. Try fewer words or another filter.";
  document.getElementById("case-count").textContent = count;
  clearButton.hidden = !filtered;
}
