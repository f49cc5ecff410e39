"""Machines that measure for us, behind TVM's RPC tracker."""

import math
import re
import socket
from dataclasses import dataclass

from tvm import rpc
from tvm.s_tir.meta_schedule.runner import RPCConfig

from tvmx.tuning.processes import SetupError

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Tracker:
    host: str
    port: int
    key: str

    @classmethod
    def parse(cls, address: str | RPCConfig) -> "Tracker":
        if isinstance(address, RPCConfig):
            config = RPCConfig._normalized(address)
            return cls(config.tracker_host, config.tracker_port, config.tracker_key)
        match = re.fullmatch(r"\[?(.+?)\]?:(\d{1,5})/(\S+)", str(address))
        if not match or int(match[2]) > 65535:
            raise ValueError(f"rpc must be like HOST:PORT/KEY, not {address!r}")
        return cls(match[1], int(match[2]), match[3])

    def count_servers(self) -> int:
        """Raise a SetupError unless there is at least one."""
        keys = [server["key"] for server in self._connect().summary()["server_info"]]
        if count := keys.count(f"server:{self.key}"):
            return count
        others = sorted({key.removeprefix("server:") for key in keys})
        raise SetupError(
            f"the tracker at {self.host}:{self.port} has no server with the key {self.key!r}"
            + (f", only {others}" if others else "")
        )

    def session(self, seconds: float) -> rpc.RPCSession:
        """Wait for a free server, which ends the session after `seconds`."""
        self.count_servers()  # with none, the wait would never end
        return self._connect().request(self.key, session_timeout=math.ceil(seconds))

    def _connect(self) -> rpc.TrackerSession:
        try:
            # TVM would try again for a minute.
            socket.create_connection((self.host, self.port), _CONNECT_SECONDS).close()
            return rpc.connect_tracker(self.host, self.port)
        except (OSError, RuntimeError) as error:
            raise SetupError(
                f"no RPC tracker answers at {self.host}:{self.port}: {error}"
            ) from error
