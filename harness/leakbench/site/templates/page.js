// The address names the open cell, so that it can be sent to someone.
function openCell() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  for (const dialog of document.querySelectorAll("dialog[open]")) if (dialog !== target) dialog.close();
  if (target instanceof HTMLDialogElement && !target.open) target.showModal();
}
addEventListener("hashchange", openCell);
for (const cell of document.querySelectorAll("a.cell")) {
  cell.addEventListener("click", (event) => {
    event.preventDefault();
    history.replaceState(null, "", cell.hash);
    openCell();
  });
}
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
  dialog.addEventListener("close", () => {
    if (!document.querySelector("dialog[open]")) history.replaceState(null, "", location.href.split("#")[0]);
  });
}
document.querySelector(".served").hidden = location.protocol !== "file:";
openCell();
