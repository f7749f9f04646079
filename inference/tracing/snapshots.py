"""Keep a function as it is now, with whatever it reads, to call later or in another process."""

import sys
import sysconfig
import threading
from dataclasses import dataclass
from typing import Any

import cloudpickle

LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LOCK = threading.RLock()  # cloudpickle keeps one list of the modules to copy


@dataclass(frozen=True)
class Snapshot:
    """A value that cannot be pickled is kept as it is."""

    pickled: bytes | None
    original: Any = None

    @classmethod
    def of(cls, value: Any, *functions: Any) -> "Snapshot":
        """What the user's own modules define is copied, for the modules of these `functions`."""
        names = {getattr(each, "__module__", None) or "" for each in functions}
        own = [sys.modules[name] for name in names if name in sys.modules and _is_the_users(name)]
        with _LOCK:
            for module in own:
                cloudpickle.register_pickle_by_value(module)
            try:
                return cls(cloudpickle.dumps(value))
            except Exception:  # such as an open file or a lock; `__reduce__` may raise anything
                return cls(None, value)
            finally:
                for module in own:
                    cloudpickle.unregister_pickle_by_value(module)

    def restore(self) -> Any:
        return self.original if self.pickled is None else cloudpickle.loads(self.pickled)


def _is_the_users(name: str) -> bool:
    path = getattr(sys.modules[name], "__file__", None)
    return path is not None and not path.startswith(LIBRARIES) and name.partition(".")[0] != "audiobayes"
