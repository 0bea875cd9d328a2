"""Google Cloud Storage, through its own client."""

import os
from typing import Any

from robomix.base.errors import require_extra
from robomix.storage.buckets import TIMEOUT_S, Bucket, Page
from robomix.storage.objects import Object


class Gcs(Bucket):
    _LOG_IN = "To give credentials, run `gcloud auth application-default login`."

    def __init__(self, address: str) -> None:
        require_extra("remote", "google.cloud.storage")
        super().__init__(address)

    def _requester_pays_advice(self) -> str:
        return (
            "If it is a requester-pays bucket, set GOOGLE_CLOUD_QUOTA_PROJECT to the project to "
            "charge."
        )

    def _connect(self, is_anonymous: bool) -> Any:
        from google.auth.exceptions import DefaultCredentialsError
        from google.cloud.storage import Client

        if not is_anonymous:
            try:
                return Client(project=None).bucket(self._name)
            except DefaultCredentialsError:
                # Finding that there are none takes seconds, so that is not tried again.
                if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                    raise
        return Client.create_anonymous_client().bucket(self._name)

    def _page(
        self, client: Any, prefix: str, delimiter: str | None, most: int | None, token: str | None
    ) -> Page:
        blobs = client.list_blobs(
            prefix=prefix,
            delimiter=delimiter,
            max_results=most,
            page_token=token,
            timeout=TIMEOUT_S,
            retry=None,
        )
        found = {
            blob.name: Object(blob.size, str(blob.generation), blob.content_encoding == "gzip")
            for blob in next(blobs.pages)
        }
        return Page(found, list(blobs.prefixes), blobs.next_page_token)

    def _get(self, client: Any, key: str, version: str, start: int, stop: int) -> bytes:
        # Ask for the raw bytes, because the server ignores the range when it decompresses.
        return client.blob(key).download_as_bytes(
            start=start,
            end=stop - 1,
            if_generation_match=int(version),
            raw_download=True,
            checksum=None,
            timeout=TIMEOUT_S,
            retry=None,
        )

    def _put(self, client: Any, key: str, data: bytes) -> None:
        client.blob(key).upload_from_string(data, timeout=TIMEOUT_S, retry=None)

    def _status(self, error: BaseException) -> int | None:
        code = getattr(error, "code", None)
        return int(code) if isinstance(code, int) else None

    def _is_about_credentials(self, error: Exception) -> bool:
        from google.auth.exceptions import GoogleAuthError

        return isinstance(error, GoogleAuthError) or self._status(error) == 401

    def _is_transient(self, error: Exception) -> bool:
        from google.auth.exceptions import TransportError

        is_dropped = any(isinstance(cause, TransportError) for cause in (error, error.__cause__))
        return is_dropped or getattr(error, "retryable", False)
