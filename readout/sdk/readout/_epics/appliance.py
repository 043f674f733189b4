"""A client of the appliance's HTTP routes. It uses no proxy and follows no redirect."""

import asyncio
import json
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any

Status = dict[str, Any]

_MAX_REPLY_BYTES = 16 << 20
# Closing a run waits for the disk and for slow engines.
_CHANGE_TIMEOUT_S = 60.0


class ApplianceError(Exception):
    """The appliance did not answer, or refused. `code` is the HTTP status, if there was one."""

    def __init__(self, text: str, code: int | None = None) -> None:
        super().__init__(text)
        self.code = code

    @property
    def lacks_token(self) -> bool:
        return self.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


class Appliance:
    def __init__(self, host: str, port: int, token: str | None, timeout_s: float) -> None:
        self._host = host
        self._port = port
        self._token = token
        self._timeout_s = timeout_s

    def __str__(self) -> str:
        return f"{self._host}:{self._port}"

    async def status(self) -> Status:
        status = await self._request("/api/status", None, self._timeout_s)
        if status.get("version") != 1 or not {"open_runs", "alarms", "actors"} <= status.keys():
            raise ApplianceError("its answer is not a status that this package reads")
        return status

    async def change(self, route: str, body: dict[str, Any], *, is_quick: bool = False) -> str:
        """Posts to a route, and returns the appliance's message."""
        reply = await self._request(route, body, self._timeout_s if is_quick else _CHANGE_TIMEOUT_S)
        return str(reply.get("message"))

    async def _request(self, route: str, body: dict[str, Any] | None, timeout_s: float) -> dict[str, Any]:
        try:
            exchange = asyncio.to_thread(self._exchange, route, body, timeout_s)
            code, content = await asyncio.wait_for(exchange, timeout_s)
        except (TimeoutError, asyncio.TimeoutError):
            raise ApplianceError(f"no answer within {timeout_s:g} s") from None
        except OSError as error:
            raise ApplianceError(error.strerror or str(error)) from None
        except HTTPException:
            raise ApplianceError("its answer is not HTTP, or is cut short") from None
        if code != HTTPStatus.OK:
            text = " ".join(content.decode(errors="replace").split())
            text = text.replace(self._token, "[secret]") if self._token else text
            raise ApplianceError(text[:200] or f"HTTP status {code}", code)
        try:
            reply = json.loads(content)
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise ApplianceError("its answer is not a JSON object")
        return reply

    def _exchange(self, route: str, body: dict[str, Any] | None, timeout_s: float) -> tuple[int, bytes]:
        connection = HTTPConnection(self._host, self._port, timeout=timeout_s)
        try:
            if body is None:
                connection.request("GET", route)
            else:
                headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
                connection.request("POST", route, json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read(_MAX_REPLY_BYTES)
        finally:
            connection.close()
