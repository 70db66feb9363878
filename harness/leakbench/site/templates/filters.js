// Hides the cases that the search and the filters leave out, wherever the page shows them.
const filters = document.getElementById("case-filters");
const clearButton = document.getElementById("clear-filters");
const entries = [...document.querySelectorAll("#all-cases li")];
// So that to_json finds toJSON, and scikit_learn finds scikit-learn.
const folded = (text) => text.toLowerCase().replace(/[-_"“”]|\(\)/g, "");

function matches({ dataset }) {
  const has = (list, wanted) => !wanted || list.split(" ").includes(wanted);
  const words = folded(dataset.words);
  return (
    has(dataset.libraries, filters.library.value) &&
    has(dataset.verdicts, filters.verdict.value) &&
    folded(filters.q.value).split(/[\s:]+/).every((word) => words.includes(word))
  );
}

function applyFilters() {
  const shown = new Set(entries.filter(matches).map((entry) => entry.dataset.case));
  for (const element of document.querySelectorAll("[data-case]")) element.hidden = !shown.has(element.dataset.case);
  const filtered = [...filters.elements].some((field) => field.value);
  const all = `${entries.length} ${entries.length === 1 ? "case" : "cases"}`;
  const count = filtered ? `Showing ${shown.size} of ${all}` : all;
  document.getElementById("case-count").textContent = shown.size ? count : "No case matches. Try fewer words or another filter.";
  clearButton.hidden = !filtered;
}
