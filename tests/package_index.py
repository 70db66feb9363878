"""A package index on this machine, with small packages made on the spot."""

import io
import json
import os
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


def metadata(name, version, requires=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return "".join(f"{line}\n" for line in [*lines, *(f"Requires-Dist: {text}" for text in requires)])


class PackageIndex:
    def __init__(self, folder, url):
        self.folder, self.url, self._files = folder, url, {}

    def wheel(self, name, version, source="", requires=(), **listing):
        """One module, called as the package is, whose VERSION is its version."""
        record = f"{name}-{version}.dist-info"
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as wheel:
            wheel.writestr(f"{name}.py", f"VERSION = {version!r}\n{source}")
            wheel.writestr(f"{record}/METADATA", metadata(name, version, requires))
            wheel.writestr(
                f"{record}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            wheel.writestr(f"{record}/RECORD", "")
        return self._publish(name, f"{name}-{version}-py3-none-any.whl", content.getvalue(), **listing)

    def sdist(self, name, version, build):
        """`build` is the body of its backend's build_wheel(folder)."""
        files = {
            "PKG-INFO": metadata(name, version),
            "pyproject.toml": 'build-system = {requires=[], build-backend="backend", backend-path=["."]}',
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

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder):
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield PackageIndex(folder, f"http://127.0.0.1:{server.server_port}")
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
