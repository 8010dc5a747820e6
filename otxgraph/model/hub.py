"""Downloads from the Hugging Face Hub: the only time otxgraph goes online."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from otxgraph.common.errors import OtxgraphError


@dataclass(frozen=True)
class Address:
    """A parsed ``hf://OWNER/REPO[@REVISION]/FILE``."""

    text: str
    repository: str
    revision: str | None
    file: str


def parse_address(text: str) -> Address:
    found = re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.*[^/])", text)
    if not found:
        raise OtxgraphError(f"{text}: names no file. Write it as hf://OWNER/REPO/FILE.")
    return Address(text, found[1], found[2], found[3])


def download(address: Address, file: str) -> Path:
    """Fetch ``file`` of the address's repository into the Hub's own cache."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(address.repository, file, revision=address.revision))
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
