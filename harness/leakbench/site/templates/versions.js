// Versions as PEP 440 spells and orders them. A local part, such as +cpu, names a build of the same release.
const VERSION = new RegExp(
  "^v?(?<release>(?:(?<epoch>\\d+)!)?(?<numbers>\\d+(?:\\.\\d+)*)" +
    "(?:[-_.]?(?<phase>alpha|a|beta|b|preview|pre|rc|c)[-_.]?(?<pre>\\d*))?" +
    "(?:-(?<bare>\\d+)|[-_.]?(?:post|rev|r)[-_.]?(?<post>\\d*))?" +
    "(?:[-_.]?dev[-_.]?(?<dev>\\d*))?)(?<local>\\+[a-z0-9._-]+)?$",
);

function parseVersion(text) {
  const parts = VERSION.exec(text.toLowerCase())?.groups;
  if (!parts) return null;
  const number = (digits, absent) => (digits === undefined ? absent : Number(digits));
  const post = number(parts.bare ?? parts.post, -1);
  const dev = number(parts.dev, Infinity);
  // 1.0.dev1 comes before 1.0a1, and both come before 1.0.
  const unphased = post < 0 && dev < Infinity ? -1 : 3;
  const phase = parts.phase ? ({ a: 0, b: 1 }[parts.phase[0]] ?? 2) : unphased;
  return {
    release: parts.release,
    local: parts.local,
    numbers: [parts.epoch ?? 0, ...parts.numbers.split(".")].map(Number),
    suffixes: [phase, number(parts.pre, 0), post, dev],
  };
}

function compareVersions(one, other) {
  for (const part of ["numbers", "suffixes"]) {
    for (let at = 0; at < Math.max(one[part].length, other[part].length); at++) {
      const [mine, theirs] = [one[part][at] ?? 0, other[part][at] ?? 0];
      if (mine !== theirs) return mine < theirs ? -1 : 1;
    }
  }
  return 0;
}

// Takes a version, a name, or a line from pip freeze, pip list, pip show, conda list or a requirements file.
function splitRequirement(typed) {
  const line = typed.replace(/[;#\\].*|\[.*?\]|["',]/g, "").trim().replace(/^version\b\s*:?|^=+/i, "").trim();
  if (!/^[a-z]/i.test(line) || /^v\d/i.test(line)) return { name: "", version: line };
  const [, name, rest] = /^(.*?)((?:[\s=<>~!@^]|-v?\d+\.).*)?$/.exec(line);
  const version = (rest ?? "").replace(/^\s*(?:=+|[@-])?\s*/, "");
  return { name, version: /^v?\d/i.test(version) ? version.split(/[\s=]/)[0] : version };
}

const plainName = (name) => name.toLowerCase().replace(/[^a-z0-9]/g, "");
