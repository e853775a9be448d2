"""The optional parts of an install, and the error that says how to add one."""

import importlib.util
import json
import shlex
import urllib.parse

from evenshard.errors import UsageError

# The modules that show that an extra of pyproject.toml is installed.
MODULES = {
    "tensorflow": ("tensorflow", "tensorflow_transform"),
    "torch": ("torch",),
    "s3": ("boto3",),
    "gcp": ("google.cloud.storage",),
}


def require(extra: str, feature: str, only: str | None = None) -> None:
    """Raises UsageError if `feature` lacks its extra. `only` names the one module of it that is needed."""
    missing = [module for module in ([only] if only else MODULES[extra]) if not _is_installed(module)]
    if missing:
        raise UsageError(
            f'{feature} needs the extra "{extra}" ({missing[0]} is not installed): {install_command(extra)}'
        )


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # the package that would hold it
        return False
    except ValueError:  # imported already, and has no spec
        return True


def install_command(extra: str) -> str:
    """Names the place that evenshard was installed from: a bare name would fetch whatever a registry has."""
    import importlib.metadata  # slow to import, and only this error needs it

    # A checkout's own egg-info may come first, and does not record the place.
    records = (
        each.read_text("direct_url.json") for each in importlib.metadata.distributions(name="evenshard")
    )
    origin = json.loads(next(filter(None, records), "{}"))
    if not origin:
        return f"in evenshard's checkout, run pip install '.[{extra}]'"
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if url.startswith("file:"):
        target = f"{urllib.parse.unquote(urllib.parse.urlsplit(url).path)}[{extra}]"
    else:
        target = f"evenshard[{extra}] @ {url}"
    editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
    return shlex.join(["pip", "install", *editable, target])
