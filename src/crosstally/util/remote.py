"""Objects at s3://, gs:// and az:// URLs, through Arrow's file systems, which find the providers' usual credentials."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from crosstally.errors import CrosstallyError, unknown

StorageOptions: TypeAlias = Mapping[str, Any] | None


class _Setting(NamedTuple):
    """What other libraries call a storage option. Its own name is the one that Polars and deltalake use."""

    arrow: str
    iceberg: str
    variables: tuple[str, ...] = ()  # those that Arrow does not read for itself


_SETTINGS = {
    "s3": {
        "aws_access_key_id": _Setting("access_key", "s3.access-key-id"),
        "aws_secret_access_key": _Setting("secret_key", "s3.secret-access-key"),
        "aws_session_token": _Setting("session_token", "s3.session-token"),
        "aws_region": _Setting("region", "s3.region"),
        "aws_endpoint_url": _Setting("endpoint_override", "s3.endpoint", ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")),
        "aws_skip_signature": _Setting("anonymous", "s3.anonymous"),
    },
    "gs": {"google_skip_signature": _Setting("anonymous", "gcs.anonymous")},
    "az": {
        "azure_storage_account_name": _Setting("account_name", "adls.account-name", ("AZURE_STORAGE_ACCOUNT_NAME",)),
        "azure_storage_account_key": _Setting("account_key", "adls.account-key", ("AZURE_STORAGE_ACCOUNT_KEY",)),
        "azure_storage_sas_token": _Setting("sas_token", "adls.sas-token", ("AZURE_STORAGE_SAS_TOKEN",)),
    },
}
_FILE_SYSTEMS = {"s3": "S3FileSystem", "gs": "GcsFileSystem", "az": "AzureFileSystem"}
_SECRET_NAME = re.compile(r"(aws|azure|google)_.*(key|secret|token)", re.IGNORECASE)


def is_remote(path: object) -> bool:
    return isinstance(path, str) and path.startswith(("s3://", "gs://", "az://"))


class Store:
    """The provider of one URL."""

    def __init__(self, url: str, options: StorageOptions = None) -> None:
        self.scheme, _, path = url.partition("://")
        self._bucket, known = path.partition("/")[0], _SETTINGS[self.scheme]
        if re.search(r"^[^/]*[:@]|\?[^/]*=", path) or not self._bucket:
            raise CrosstallyError(
                f"Write the URL as {self.scheme}://bucket/path, with nothing else in it. Credentials go in the "
                "provider's usual variables, or in storage_options."
            )
        given = {str(name).lower(): str(value) for name, value in (options or {}).items()}
        if given.get("aws_allow_http", "").lower() == "true":  # an http:// endpoint says so already
            del given["aws_allow_http"]
        for name in given.keys() - {name for settings in _SETTINGS.values() for name in settings}:
            raise unknown("storage option", name, known)
        found = {name: given.get(name) or _variable(*setting.variables) for name, setting in known.items()}
        self._settings = {name: value for name, value in found.items() if value}
        if "aws_endpoint_url" in self._settings:
            self._settings.setdefault("aws_region", _variable("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1")
        if self.scheme == "az" and "azure_storage_account_name" not in self._settings:
            raise CrosstallyError("az:// needs an account. Set AZURE_STORAGE_ACCOUNT_NAME, or pass storage_options.")

    @cached_property
    def files(self) -> Any:
        import pyarrow.fs

        keywords: dict[str, Any] = self.settings_for("arrow")
        keywords |= {"anonymous": keywords["anonymous"].lower() in ("true", "1")} if "anonymous" in keywords else {}
        return getattr(pyarrow.fs, _FILE_SYSTEMS[self.scheme])(**keywords)

    @cached_property
    def settings(self) -> dict[str, str]:
        """As Polars and deltalake take them."""
        if self.scheme == "s3" and "aws_region" not in self._settings:
            import pyarrow.fs

            return self._settings | {"aws_region": pyarrow.fs.resolve_s3_region(self._bucket)}
        is_http = self._settings.get("aws_endpoint_url", "").startswith("http://")
        return self._settings | ({"aws_allow_http": "true"} if is_http else {})

    def settings_for(self, library: str) -> dict[str, str]:
        known = _SETTINGS[self.scheme]
        return {getattr(known[name], library): value for name, value in self.settings.items() if name in known}

    def status(self, url: str) -> Any:
        """Arrow's `FileInfo`, or None if no object has this name."""
        with self.reaching(url):
            status = self.files.get_file_info(key_of(url))
        return status if status.is_file else None

    def listing(self, url: str, *, recursive: bool = True) -> list[Any]:
        """What lies under a prefix, in order."""
        import pyarrow.fs

        with self.reaching(url):
            found = self.files.get_file_info(pyarrow.fs.FileSelector(key_of(url), True, recursive))
        return sorted((status for status in found if status.is_file), key=lambda status: status.path)

    def write(self, url: str, content: bytes | memoryview) -> None:
        """An object appears only once its upload is complete."""
        with self.reaching(url, "write"), self.files.open_output_stream(key_of(url), compression=None) as stream:
            stream.write(content)

    @contextmanager
    def reaching(self, url: str, verb: str = "read") -> Iterator[None]:
        try:
            yield
        except CrosstallyError:
            raise
        except (OSError, ValueError, NotImplementedError) as error:
            raise CrosstallyError(
                f"Cannot {verb} {url!r}: {cause_of(error, self._settings)!r}. Check the path, and that your "
                f"credentials or storage_options may {verb} it."
            ) from None


def store_of(path: str | os.PathLike[str], options: StorageOptions) -> Store | None:
    """None for a local path, which takes no options."""
    if is_remote(path):
        return Store(os.fspath(path), options)
    if options is not None:
        raise CrosstallyError("storage_options would do nothing here: the file is local. Leave it out.")
    return None


def key_of(url: str) -> str:
    return url.partition("://")[2].rstrip("/")


def cause_of(error: BaseException, settings: StorageOptions = None) -> str:
    """A library's message, short, and without the keys or the signed URLs that it may quote."""
    text = re.sub(r"(?<=\?)\S+=\S+|(?<=://)[^\s/]*@", "***", str(error))
    for name, value in (*os.environ.items(), *(settings or {}).items()):
        text = text.replace(str(value), "***") if value and _SECRET_NAME.match(name) else text
    return " ".join(text.split())[:300].rstrip(".")


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
