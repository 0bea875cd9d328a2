"""S3, and the servers that speak its protocol, through boto3."""

import os
from typing import Any

from robomix.base.errors import require_extra
from robomix.storage.buckets import TIMEOUT_S, Bucket, Page
from robomix.storage.file_stamps import changed
from robomix.storage.objects import PARALLEL_REQUESTS, Object

_PAID_BUCKETS = "ROBOMIX_REQUESTER_PAYS"
# These come with HTTP 400 or 409, from S3 or from the service that renews a role's credentials.
_TRANSIENT_CODES = (
    "RequestTimeout",
    "RequestTimeoutException",
    "PriorRequestNotComplete",
    "Throttling",
    "ThrottlingException",
    "IDPCommunicationError",
)
_STALE_CODES = (
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
)
# botocore's errors about credentials share no base class, but each has one of these in its name.
_ABOUT_CREDENTIALS = ("Credential", "Token", "SSO", "Login")


class S3(Bucket):
    _LOG_IN = "Set up credentials with access to the bucket, as you would for the `aws` command."

    def __init__(self, address: str) -> None:
        require_extra("remote", "boto3")
        super().__init__(address)

    def _requester_pays_advice(self) -> str:
        return (
            f"If it is a requester-pays bucket, set {_PAID_BUCKETS}={self._name} to accept the "
            "charges."
        )

    def _connect(self, is_anonymous: bool) -> Any:
        import boto3
        import botocore.config

        config = botocore.config.Config(
            max_pool_connections=4 * PARALLEL_REQUESTS,
            connect_timeout=TIMEOUT_S,
            read_timeout=TIMEOUT_S,
            retries={"total_max_attempts": 1},
            **({"signature_version": botocore.UNSIGNED} if is_anonymous else {}),
        )
        return boto3.Session().client("s3", config=config)

    def _bucket_arguments(self) -> dict[str, str]:
        """The arguments that name the bucket, and accept its charges if the user has opted in."""
        named = os.environ.get(_PAID_BUCKETS, "").replace(",", " ").split()
        is_paid = self._name in (name.removeprefix("s3://").rstrip("/") for name in named)
        if is_paid:
            return {"Bucket": self._name, "RequestPayer": "requester"}
        return {"Bucket": self._name}

    def _page(
        self, client: Any, prefix: str, delimiter: str | None, most: int | None, token: str | None
    ) -> Page:
        options = {
            "Prefix": prefix,
            "Delimiter": delimiter,
            "MaxKeys": most,
            "ContinuationToken": token,
        }
        given = {name: value for name, value in options.items() if value}
        reply = client.list_objects_v2(**self._bucket_arguments(), **given)
        return Page(
            {item["Key"]: Object(item["Size"], item["ETag"]) for item in reply.get("Contents", ())},
            [item["Prefix"] for item in reply.get("CommonPrefixes", ())],
            reply.get("NextContinuationToken"),
        )

    def _get(self, client: Any, key: str, version: str, start: int, stop: int) -> bytes:
        span = f"bytes={start}-{stop - 1}"
        reply = client.get_object(**self._bucket_arguments(), Key=key, IfMatch=version, Range=span)
        # Not every server honours the condition.
        if reply["ETag"].strip('"') != version.strip('"'):
            raise changed(f"{self._address}/{key}")
        return reply["Body"].read()

    def _put(self, client: Any, key: str, data: bytes) -> None:
        client.put_object(**self._bucket_arguments(), Key=key, Body=data)

    def _status(self, error: BaseException) -> int | None:
        return _reply(error).get("ResponseMetadata", {}).get("HTTPStatusCode")

    def _is_about_credentials(self, error: Exception) -> bool:
        name = type(error).__name__
        return _code(error) in _STALE_CODES or any(word in name for word in _ABOUT_CREDENTIALS)

    def _is_transient(self, error: Exception) -> bool:
        from botocore.exceptions import CredentialRetrievalError

        return _code(error) in _TRANSIENT_CODES or isinstance(error, CredentialRetrievalError)

    def _is_wrong_setting(self, error: Exception) -> bool:
        return any(word in type(error).__name__ for word in ("Profile", "Config"))


def _reply(error: BaseException) -> dict[str, Any]:
    return getattr(error, "response", None) or {}


def _code(error: BaseException) -> str | None:
    return _reply(error).get("Error", {}).get("Code")
