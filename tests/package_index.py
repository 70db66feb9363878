"""A package index on this machine, with small packages made on the spot."""

import io
import json
import os
import subprocess
import tarfile
import threading
import zipfile
from base64 import b64encode
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


def metadata(name, version, requires=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return "".join(f"{line}\n" for line in [*lines, *(f"Requires-Dist: {text}" for text in requires)])


_PYPROJECT = 'build-system = {requires=[], build-backend="backend", backend-path=["."]}'
_BACKEND = """
import pathlib, shutil, subprocess, zipfile

def build_wheel(folder, *options):
    # As setuptools does, it packs whatever an earlier build left in build/.
    shutil.copytree("src", "build", dirs_exist_ok=True)
    tag = subprocess.run(["git", "describe", "--tags", "--abbrev=0"], capture_output=True, text=True).stdout
    name, version, more = {name!r}, tag.strip() or "1.0", {more!r}
    file, record = f"{{name}}-{{version}}-py3-none-any.whl", f"{{name}}-{{version}}.dist-info"
    with zipfile.ZipFile(f"{{folder}}/{{file}}", "w") as wheel:
        for module in pathlib.Path("build").glob("*.py"):
            wheel.write(module, module.name)
        head = f"Metadata-Version: 2.1\\nName: {{name}}\\nVersion: {{version}}\\n"
        wheel.writestr(f"{{record}}/METADATA", head + more)
        wheel.writestr(f"{{record}}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
        wheel.writestr(f"{{record}}/RECORD", "")
    return file
"""


def project(folder, name, source="", more=""):
    """A checkout whose version is its last git tag, or 1.0. `more` goes into its metadata."""
    (folder / "src").mkdir(parents=True)
    (folder / "src" / f"{name}.py").write_text(source)
    (folder / "backend.py").write_text(_BACKEND.format(name=name, more=more))
    (folder / "pyproject.toml").write_text(_PYPROJECT)
    return folder


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


def commit(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


class PackageIndex:
    def __init__(self, folder, url):
        self.folder, self.url, self._files = folder, url, {}
        self.refusals = []  # the statuses with which the next requests are answered
        self.login = None  # USER:PASSWORD, if it asks for one

    def wheel(self, name, version, source="", requires=(), tag="py3-none-any", **listing):
        """One module, called as the package is, whose VERSION is its version."""
        record = f"{name}-{version}.dist-info"
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as wheel:
            wheel.writestr(f"{name}.py", f"VERSION = {version!r}\n{source}")
            wheel.writestr(f"{record}/METADATA", metadata(name, version, requires))
            wheel.writestr(f"{record}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
            wheel.writestr(f"{record}/RECORD", "")
        return self._publish(name, f"{name}-{version}-{tag}.whl", content.getvalue(), **listing)

    def sdist(self, name, version, build, tools=()):
        """`build` is the body of its backend's build_wheel(folder)."""
        files = {
            "PKG-INFO": metadata(name, version),
            "pyproject.toml": _PYPROJECT.replace("[]", json.dumps(list(tools))),
            "backend.py": f"def build_wheel(folder, *options):\n    exec({build!r}, globals(), locals())\n"
            f"    return '{name}-{version}-py3-none-any.whl'",
        }
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w:gz") as archive:
            for path, text in files.items():
                entry = tarfile.TarInfo(f"{name}-{version}/{path}")
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        return self._publish(name, f"{name}-{version}.tar.gz", content.getvalue())

    def sdist_built_with(self, name, version, tool):
        """Its module's BUILT_WITH is the version of `tool` that built it."""
        record = f"{name}-{version}.dist-info"
        build = f"""
import zipfile, {tool}
with zipfile.ZipFile(folder + "/{name}-{version}-py3-none-any.whl", "w") as wheel:
    wheel.writestr("{name}.py", "BUILT_WITH = " + repr({tool}.VERSION))
    wheel.writestr("{record}/METADATA", {metadata(name, version)!r})
    wheel.writestr("{record}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
    wheel.writestr("{record}/RECORD", "")
"""
        return self.sdist(name, version, build, tools=[tool])

    def _publish(self, name, filename, content, uploaded="2020-01-01", yanked=False):
        project = self.folder / name
        project.mkdir(exist_ok=True)
        (project / filename).write_bytes(content)
        entry = {"filename": filename, "url": filename, "hashes": {}, "yanked": yanked}
        dated = {"upload-time": f"{uploaded}T12:00:00Z"} if uploaded else {}
        files = self._files.setdefault(name, [])
        files.append(entry | dated)
        page = {"meta": {"api-version": "1.0"}, "name": name, "files": files}
        (project / "index.json").write_text(json.dumps(page))
        return project / filename


class _Handler(SimpleHTTPRequestHandler):
    extensions_map = {".json": "application/vnd.pypi.simple.v1+json"}  # noqa: RUF012

    def translate_path(self, path):
        return super().translate_path(path + "index.json" if path.endswith("/") else path)

    def send_head(self):
        refusals, login = self.server.index.refusals, self.server.index.login
        if login and self.headers["Authorization"] != f"Basic {b64encode(login.encode()).decode()}":
            return self.send_error(401)
        return self.send_error(refusals.pop()) if refusals else super().send_head()

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder, tls=None):
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.index = PackageIndex(folder, f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.index
        server.shutdown()


@contextmanager
def only_index(folder, monkeypatch):
    """Serves an index in place of whichever pip and uv are set to use."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    with serving(folder) as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield index
