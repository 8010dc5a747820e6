"""Downloads from the Hugging Face Hub: the only time otxgraph goes online."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from otxgraph.common.errors import OtxgraphError

_ADDRESS = re.compile(r"hf://|https?://", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    """A parsed ``hf://OWNER/REPO[@REVISION]/FILE``, or a link to such a file.

    Attributes:
        kind: ``model``, ``dataset`` or ``space``.
    """

    text: str
    repository: str
    revision: str | None
    file: str
    kind: str = "model"


def is_address(text: str) -> bool:
    return bool(_ADDRESS.match(text))


def parse_address(text: str) -> Address:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # It is read on import.
    from huggingface_hub import errors, parse_hf_uri

    remedy = "Write it as hf://OWNER/REPO/FILE, or paste the link to the file on huggingface.co"
    try:
        found = parse_hf_uri(text)
    except errors.HfUriError as error:
        raise OtxgraphError(
            f"{text}: names no file on the Hugging Face Hub. {remedy}. From anywhere else, "
            "download it first."
        ) from error
    if not found.path_in_repo or text.endswith("/") or found.type == "bucket":
        raise OtxgraphError(f"{text}: names no file of a repository. {remedy}.")
    return Address(text, found.id, found.revision, found.path_in_repo, found.type)


def download(address: Address, file: str) -> Path:
    """Fetch ``file`` of the address's repository into the Hub's own cache."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(
            hf_hub_download(
                address.repository, file, repo_type=address.kind, revision=address.revision
            )
        )
    except errors.LocalEntryNotFoundError as error:
        problem = f"{file} is not cached and could not be fetched. Check its name and your network"
        cause: Exception = error
    except errors.EntryNotFoundError as error:
        problem, cause = f"the repository has no file {file}. Check its name", error
    except errors.RepositoryNotFoundError as error:
        problem = "no such repository, or it is private or gated. Check its name or set HF_TOKEN"
        cause = error
    except Exception as error:  # The client's HTTP library, and so its errors, vary by release.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        problem, cause = f"downloading {file} failed ({reason}). Check the address", error
    raise OtxgraphError(f"{address.text}: {problem}.") from cause
