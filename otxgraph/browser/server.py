"""A loopback server that knows only the files it was given."""

import io
import secrets
import shutil
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".mjs": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".wasm": "application/wasm",
}
_HEADERS = {
    # These two give a page SharedArrayBuffer, which wasm threads need, and a 5 µs clock.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Content-Security-Policy": "default-src 'self' blob: data: 'unsafe-eval'",
    "Cache-Control": "no-store",
}


class Server:
    """Every address holds a random part, so other users of the machine cannot read the model."""

    def __init__(self) -> None:
        routes: dict[str, Path | bytes] = {}

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                path = unquote(urlsplit(self.path).path)
                content = routes.get(path)
                if content is None or (isinstance(content, Path) and not content.is_file()):
                    self.send_error(404)
                    return
                size = content.stat().st_size if isinstance(content, Path) else len(content)
                kind = _TYPES.get(PurePosixPath(path).suffix, "application/octet-stream")
                self.send_response(200)
                for name, value in {**_HEADERS, "Content-Type": kind}.items():
                    self.send_header(name, value)
                self.send_header("Content-Length", str(size))
                file = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
                with file, suppress(ConnectionError):  # The page was closed meanwhile.
                    self.end_headers()
                    shutil.copyfileobj(file, self.wfile, 1 << 20)

            def log_message(self, *_: Any) -> None:
                pass

        self._routes = routes
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)

    def __enter__(self) -> Self:
        threading.Thread(target=self._http.serve_forever, args=(0.2,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._http.shutdown()
        self._http.server_close()

    def publish(self, files: Mapping[str, Path | bytes]) -> list[str]:
        """Serve some files side by side under their names, and return their addresses."""
        folder = f"/{secrets.token_urlsafe(16)}"
        self._routes.update({f"{folder}/{name}": content for name, content in files.items()})
        return [f"http://127.0.0.1:{self._http.server_port}{folder}/{quote(n)}" for n in files]
