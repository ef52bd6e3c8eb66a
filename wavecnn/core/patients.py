"""Pseudonyms for patient IDs.

A hash is `<key ID>-<digest>`, where the digest is an HMAC of the ID's unkeyed digest. Format-1
files store the bare unkeyed digest, so `apply_key` converts theirs without knowing the ID. Public
data sets keep the unkeyed digest under the key ID `public`, and are comparable under every key.
"""

import functools
import hashlib
import hmac
import re
from collections.abc import Iterable

from wavecnn.core.patient_key import PUBLIC, get_key


def hash_patient(identifier: str) -> str:
    """Return the hash of a patient ID or file name under the user's key."""
    return apply_key(_compute_unkeyed_digest(identifier))


def is_format1_hash(patient_hash: str) -> bool:
    """Return whether `patient_hash` is a bare unkeyed digest, which brute force can reverse."""
    return bool(re.fullmatch("[0-9a-f]{16}", patient_hash))


def apply_key(patient_hash: str) -> str:
    """Return a keyed or public hash unchanged, and a format-1 hash under the user's key.

    Any other value, as in a pair file from another program, is hashed as a plain ID.
    """
    if _has_key_id(patient_hash):
        return patient_hash
    if not is_format1_hash(patient_hash):
        return hash_patient(patient_hash)
    if (key := get_key()) is None:
        return mark_public(patient_hash)
    key_id = hmac.digest(key, b"key ID", "sha256")[:3]
    digest = hmac.digest(key, patient_hash.encode(), "sha256")[:8]
    return f"{key_id.hex()}-{digest.hex()}"


def mark_public(patient_hash: str) -> str:
    """Return a hash without a key ID marked as one of a public data set."""
    return patient_hash if _has_key_id(patient_hash) else f"{PUBLIC}-{patient_hash}"


def normalize_hash(patient_hash: str) -> str:
    """Return the form in which hashes are compared: unkeyed ones go under the user's key."""
    return apply_key(patient_hash.removeprefix(f"{PUBLIC}-"))


def get_key_id(patient_hash: str) -> str:
    """Return the ID of the key under which `patient_hash` is compared."""
    return normalize_hash(patient_hash).rpartition("-")[0]


def has_user_key(patient_hash: str) -> bool:
    """Return whether `patient_hash` is comparable with the results of `hash_patient`."""
    return get_key_id(patient_hash) == get_key_id(hash_patient(""))


class PatientSet:
    """A set of stored hashes of any format, under any keys."""

    def __init__(self, patient_hashes: Iterable[str]) -> None:
        self._hashes = set(map(normalize_hash, patient_hashes))
        self._key_ids = set(map(get_key_id, self._hashes))

    def __contains__(self, patient_hash: str) -> bool:
        return normalize_hash(patient_hash) in self._hashes

    def is_comparable(self, patient_hash: str) -> bool:
        """Return whether the absence of `patient_hash` proves the absence of its patient."""
        return self._key_ids <= {get_key_id(patient_hash)}


def _has_key_id(patient_hash: str) -> bool:
    return bool(re.fullmatch(f"{PUBLIC}-.*|[0-9a-f]{{6}}-[0-9a-f]{{16}}", patient_hash))


@functools.cache
def _compute_unkeyed_digest(identifier: str) -> str:
    encoded = identifier.encode(errors="surrogateescape")  # file names need not be UTF-8
    return hashlib.pbkdf2_hmac("sha256", encoded, b"wavecnn patient", 50_000, 8).hex()
