// The address holds the fields in its query, and the open cell in its fragment, so that it can be sent to someone.
const views = [[filters, applyFilters]];
// A page of commits asks for no version.
if (document.getElementById("version-question")) views.unshift([question, showAnswers]);
const fields = views.flatMap(([form]) => [...form.elements]);

function readAddress() {
  const query = new URLSearchParams(location.search);
  for (const field of fields) {
    const value = query.get(field.name) ?? "";
    // An address from another page may name a library that this one lacks. Ignoring it would mislead.
    if (field.options && ![...field.options].some((option) => option.value === value)) field.add(new Option(value, value));
    field.value = value;
  }
  for (const [, show] of views) show();
  followFragment();
}

function writeAddress(fragment) {
  const address = new URL(location.href);
  for (const { name, value } of fields) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  address.hash = fragment;
  history.replaceState(null, "", address);
}

function fragmentTarget() {
  try {
    return document.getElementById(decodeURIComponent(location.hash.slice(1)));
  } catch {
    return null; // a stray % in the address
  }
}

function clearFilters(fragment) {
  filters.reset();
  applyFilters();
  writeAddress(fragment);
}

function followFragment() {
  const target = fragmentTarget();
  for (const dialog of document.querySelectorAll("dialog[open]")) if (dialog !== target) dialog.close();
  if (target instanceof HTMLDialogElement) {
    if (!target.open) target.showModal();
  } else if (target?.closest("[hidden]")) {
    clearFilters(location.hash);
    target.scrollIntoView();
  }
}

for (const [form, show] of views) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    show();
    writeAddress("");
  });
}
clearButton.addEventListener("click", () => {
  clearFilters("");
  filters.q.focus();
});
addEventListener("click", (event) => {
  const cell = event.target.closest("a[aria-haspopup]");
  if (cell && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    writeAddress(cell.hash);
    followFragment();
  } else if (event.target instanceof HTMLDialogElement) event.target.close();
});
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("close", () => fragmentTarget() === dialog && !dialog.open && writeAddress(""));
}
addEventListener("popstate", readAddress); // which a change of the fragment fires too
readAddress();
// Whoever is sent a question or a search should land on its answer.
if (!location.hash) fields.find((field) => field.value)?.closest("section").scrollIntoView();
