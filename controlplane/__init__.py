"""A control plane for coding agents. Plugins import `controlplane.sdk`; tests, `controlplane.testing`."""

__version__ = "0.2.0"
__all__ = ["ControlError", "Event", "Fleet"]

_PLACES = {"ControlError": "errors", "Event": "events", "Fleet": "api.fleet"}

TYPE_CHECKING = False  # as typing's, which takes longer to import than all of this
if TYPE_CHECKING:
    from controlplane.api.fleet import Fleet
    from controlplane.errors import ControlError
    from controlplane.events import Event
else:

    def __getattr__(name: str) -> object:
        if name not in _PLACES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.{_PLACES[name]}", fromlist=[name]), name)
