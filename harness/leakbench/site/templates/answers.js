// The page holds an answer for every range of versions. This shows those for the version that the reader types.
const question = document.getElementById("version-question");
const libraries = [...document.querySelectorAll("#every-answer details")];
document.getElementById("every-answer").hidden = true;

function libraryNamed(name) {
  const namedBy = (key) => (library) => library.dataset[key].split(" ").map(plainName).includes(plainName(name));
  return libraries.find(namedBy("library")) ?? libraries.find(namedBy("names"));
}

const releasesOf = (subject) => subject.dataset.releases.split(" ").filter(Boolean);
const gravestIn = (element) => element.querySelector("[data-rank]");
const byGravity = (one, other) => gravestIn(one).dataset.rank - gravestIn(other).dataset.rank;

function narrowSubject(subject, version) {
  const releases = releasesOf(subject);
  const order = releases.map((release) => compareVersions(parseVersion(release), version));
  const same = releases[order.indexOf(0)];
  const place = 2 * order.filter((each) => each < 0).length + (same ? 1 : 0);
  subject.querySelectorAll("[data-rank]").forEach((answer, at) => at === place || answer.remove());
  const release = same ?? version.release;
  const command = subject.querySelector(".command");
  const word = release.includes("!") ? `'${release}'` : release;
  command.textContent = command.textContent.replace("--release VERSION", `--release ${word}`);
}

function answerFor(everyAnswer, version) {
  const article = everyAnswer.cloneNode(true);
  const subjects = [...article.querySelectorAll(".subject")];
  for (const subject of subjects) narrowSubject(subject, version);
  article.firstElementChild.after(...subjects.sort(byGravity));
  for (const note of article.querySelectorAll("[data-release]")) {
    const broken = parseVersion(note.dataset.release);
    if (!broken || compareVersions(broken, version)) note.remove();
  }
  if (gravestIn(article).matches(".flat")) article.querySelector(".workaround")?.remove();
  article.className = gravestIn(article).className;
  return article;
}

function tally(articles) {
  const counts = new Map();
  for (const article of articles) {
    const words = gravestIn(article).querySelector("b").lastChild.textContent;
    counts.set(words, (counts.get(words) ?? 0) + 1);
  }
  return [...counts].map(([words, count]) => `${words} (${count} ${count === 1 ? "case" : "cases"})`).join("; ");
}

function askForVersion(library) {
  const releases = [...new Set([...library.querySelectorAll(".subject")].flatMap(releasesOf))];
  releases.sort((one, other) => compareVersions(parseVersion(one), parseVersion(other)));
  const run = releases.length ? `These releases have been run: ${releases.join(", ")}.` : "No release has been run yet.";
  return `Type your version of ${library.dataset.library}. ${run}`;
}

// Gives the sentence that sums the answer up, and then its parts.
function reply() {
  const typed = splitRequirement(question.version.value);
  const name = typed.name || question.package.value;
  if (!name) return [typed.version ? "Choose a library, or type its name before the version." : ""];
  const library = libraryNamed(name);
  if (!library) {
    return [`No case here measures “${name}”, so this page cannot say. Choose a library from the list, or measure your own code with leakbench check.`];
  }
  question.package.value = library.dataset.library;
  const swept = [...library.querySelectorAll(".swept")].map((note) => note.cloneNode(true));
  if (!library.querySelector("article")) return [`No case here measures ${library.dataset.library}, so this page cannot say.`, ...swept];
  if (!typed.version) return [askForVersion(library)];
  const version = parseVersion(typed.version);
  if (!version) return [`“${typed.version}” is not one version. Type it like 2.1.0, 2.1rc1 or ${library.dataset.library}==2.1.0.`];
  const articles = [...library.querySelectorAll("article")].map((each) => answerFor(each, version)).sort(byGravity);
  const build = version.local ? ` The suffix ${version.local} is ignored: it names a build of that release.` : "";
  return [`${library.dataset.library} ${version.release}: ${tally(articles)}.${build}`, ...swept, ...articles];
}

function showAnswers() {
  const [status, ...parts] = reply();
  document.getElementById("version-status").textContent = status;
  document.getElementById("version-answers").replaceChildren(...parts);
}

// A name left in the version's field would overrule the choice.
question.package.addEventListener("input", () => {
  if (splitRequirement(question.version.value).name) question.version.value = "";
});
