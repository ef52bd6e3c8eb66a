"""What distinguishes frames that share a position: component, echo, time and diffusion weight."""

import contextlib
import datetime
from typing import NamedTuple

from pydicom import Dataset
from pydicom.valuerep import DT

from wavecnn.io.dicom.attributes import FunctionalGroups, get_optional_number, get_values
from wavecnn.io.dicom.geometry import is_cine

COMPONENTS = {
    **dict.fromkeys(("P", "PHASE"), 1),
    **dict.fromkeys(("R", "REAL"), 2),
    **dict.fromkeys(("I", "IMAGINARY"), 3),
}
EPOCH = datetime.datetime(1970, 1, 1)


class Acquisition(NamedTuple):
    """The fields are in sort order. A value that the file does not state is 0."""

    channel: int
    """The complex component in MR, or the energy window and detector in nuclear medicine."""
    echo: float
    temporal_index: float
    frame_time: float
    """Seconds from the cardiac trigger, or from the start of a cine or a dynamic scan."""
    timestamp: float
    """Seconds."""
    instance_number: float
    frame_index: int
    repetition_time: float
    """Seconds."""
    is_diffusion: bool


def read_acquisition(groups: FunctionalGroups, frame_index: int) -> Acquisition:
    """Return the acquisition values of the frame with `frame_index`."""
    header, content = groups.header, groups["FrameContentSequence"]
    image_type = get_values(header, "ImageType")[2:]
    channel, echo, repetition_time, is_diffusion = 0, 0.0, 0.0, False
    if header.get("Modality") == "MR":
        labels = get_values(groups["MRImageFrameTypeSequence"], "ComplexImageComponent")
        channel = max((COMPONENTS.get(label, 0) for label in labels or image_type), default=0)
        diffusion = groups["MRDiffusionSequence"]
        is_diffusion = "DIFFUSION" in image_type or bool(diffusion.get("DiffusionBValue"))
        echo = get_optional_number(groups["MREchoSequence"], "EffectiveEchoTime", "EchoTime")
        timing = groups["MRTimingAndRelatedParametersSequence"]
        repetition_time = get_optional_number(timing, "RepetitionTime") / 1000
    elif header.get("Modality") == "NM":
        for keyword in ("EnergyWindowVector", "DetectorVector"):
            channel = 256 * channel + sum(get_values(header, keyword)[frame_index:][:1])
    return Acquisition(
        channel,
        echo,
        get_optional_number(content, "TemporalPositionIndex", "TemporalPositionIdentifier"),
        _read_frame_time(groups, frame_index) / 1000,
        _read_timestamp(content),
        get_optional_number(header, "InstanceNumber"),
        frame_index,
        repetition_time,
        is_diffusion,
    )


def _read_frame_time(groups: FunctionalGroups, frame_index: int) -> float:
    """Return milliseconds."""
    header = groups.header
    if is_cine(header):
        increments = get_values(header, "FrameTimeVector")[: frame_index + 1]
        return get_optional_number(header, "FrameTime") * frame_index or float(sum(increments))
    if len(phases := list(header.get("PhaseInformationSequence") or [])) == 1:
        return get_optional_number(phases[0], "ActualFrameDuration") * frame_index
    return get_optional_number(
        groups["CardiacSynchronizationSequence"], "NominalCardiacTriggerDelayTime", "TriggerTime"
    )


def _read_timestamp(content: Dataset) -> float:
    text = content.get("FrameAcquisitionDateTime") or content.get("AcquisitionDateTime")
    if not text and content.get("AcquisitionTime"):
        text = f"{content.get('AcquisitionDate') or '19700101'}{content.AcquisitionTime}"
    with contextlib.suppress(ValueError):  # Anonymizers write placeholders such as 00000000.
        if text:
            moment: datetime.datetime = DT(str(text))
            return (moment.replace(tzinfo=None) - EPOCH).total_seconds()
    return 0.0
