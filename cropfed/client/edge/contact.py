"""A farm asks the server for its notice: the class list, a new address, and whether the farm counts as online."""

import ssl
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx

from cropfed.client.edge.home import FarmHome, FarmSettings
from cropfed.common.address import Address
from cropfed.common.errors import CropfedError
from cropfed.common.handshake import FASTEST_CLOCK, FLEET, NOTICE, SLOWEST_CLOCK, Notice, load_key, signed_headers

STAGES = ("address", "certificate", "clock", "key")
_TIMEOUT_SECONDS = 10


class ContactError(CropfedError):
    def __init__(self, stage: str, text: str) -> None:
        super().__init__(text)
        self.stage = stage


def contact(home: FarmHome) -> Notice:
    """Also brings the farm's settings up to date."""
    settings = home.settings()
    if settings.announced:
        with suppress(ContactError):
            return _take(home, settings, settings.announced)
    return _take(home, settings, settings.address)


def _take(home: FarmHome, settings: FarmSettings, address: str) -> Notice:
    notice = _ask(settings, address)
    official = str(Address.parse(notice.address))
    announced = official if official != settings.official else settings.announced
    home.change(
        address=address,
        official=official,
        announced=None if announced == address else announced,
        classes=notice.classes,
    )
    return notice


def _ask(settings: FarmSettings, address: str) -> Notice:
    trust = ssl.create_default_context(cadata=settings.authority)
    try:
        headers = signed_headers(load_key(settings.key), time.time())
        response = httpx.post(
            f"https://{address}{FLEET}{NOTICE}", headers=headers, verify=trust, timeout=_TIMEOUT_SECONDS
        )
    except httpx.HTTPError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            cause = str(error).partition("failed: ")[2].partition(" (_")[0]
            raise ContactError(
                "certificate",
                f"The certificate at {address} is not trusted ({cause}). "
                "Check this machine's date. If that is right, have the operator run `cropfed server update DIR`, "
                "or send a new kit if the server was made anew.",
            ) from error
        raise ContactError(
            "address",
            f"No server answers at {address} ({error or type(error).__name__}). Check that `cropfed server start` "
            "runs there and that its port is open. If it moved: cropfed farm update DIR --address HOST:PORT",
        ) from error
    if response.status_code == httpx.codes.UNAUTHORIZED:
        _require_same_time(response.headers.get("date"))
        raise ContactError("key", "The server does not know this farm's key, or has revoked it. Ask for a new kit.")
    try:
        return Notice.model_validate_json(response.content)
    except ValueError:
        raise ContactError(
            "address", f"{address} answers with {response.status_code}, not as a cropfed server."
        ) from None


def _require_same_time(date: str | None) -> None:
    ahead = time.time() - parsedate_to_datetime(date).timestamp() if date else 0
    if not -SLOWEST_CLOCK + 2 < ahead < FASTEST_CLOCK:
        raise ContactError(
            "clock",
            f"This machine's clock is {abs(ahead):,.0f} s {'ahead of' if ahead > 0 else 'behind'} the server's. "
            "On both, turn on network time: sudo timedatectl set-ntp true",
        )
