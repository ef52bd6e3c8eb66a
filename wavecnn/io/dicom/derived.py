"""The header changes that mark an image as derived from its source."""

import re

import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from wavecnn.core.version import VERSION
from wavecnn.io.dicom.attributes import get_optional_number, get_values
from wavecnn.io.dicom.frames import Frame

STALE_TAGS = [
    pydicom.tag.Tag(keyword)
    for keyword in (
        "IconImageSequence",
        "SmallestImagePixelValue",
        "LargestImagePixelValue",
        "SmallestPixelValueInSeries",
        "LargestPixelValueInSeries",
        "PlanarConfiguration",
    )
]
# dciodvfy allows these only in an original enhanced MR image.
ORIGINAL_ONLY_KEYWORDS = """
    BulkMotionCompensationTechnique PulseSequenceName MRAcquisitionType EchoPulseSequence
    MultipleSpinEcho MultiPlanarExcitation PhaseContrast TimeOfFlightContrast
    SteadyStatePulseSequence EchoPlanarPulseSequence SaturationRecovery
    SpectrallySelectedSuppression OversamplingPhase GeometryOfKSpaceTraversal
    RectilinearPhaseEncodeReordering SegmentedKSpaceTraversal CoverageOfKSpace
    NumberOfKSpaceTrajectories
""".split()  # noqa: SIM905
LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)
SERIES_NUMBER_OFFSET = 10_000
ENHANCED_CLASS_NAME = re.compile(
    "Enhanced|Tomosynthesis|X-Ray 3D|Breast Projection|Parametric Map|Intravascular"
)
# The standard requires PRIMARY as ImageType's value 2 in these, and in all enhanced images.
PRIMARY_ONLY_CLASSES = (uid.PositronEmissionTomographyImageStorage, uid.NuclearMedicineImageStorage)


class SeriesIdentity:
    """The attributes that distinguish one written series from its source."""

    def __init__(self, derivation: str) -> None:
        """Create new UIDs. `derivation` is `Series.derivation`, such as "restored by denoise"."""
        self._series_uid = uid.generate_uid()
        self._derivation = re.sub(r"[^ -~]|\\", "?", derivation or "copied")
        model = re.search(" by ([^,]+)", self._derivation)
        self._label = f"wavecnn {model[1][:40]}" if model else "wavecnn"

    def apply(self, dataset: Dataset) -> None:
        """Give `dataset` a new instance UID and this series' UID, number and description."""
        dataset.SeriesInstanceUID, dataset.SOPInstanceUID = self._series_uid, uid.generate_uid()
        for keyword in ("ConcatenationUID", "SOPInstanceUIDOfConcatenationSource"):
            if source_uid := dataset.get(keyword):
                entropy = [self._series_uid, source_uid]
                setattr(dataset, keyword, uid.generate_uid(entropy_srcs=entropy))
        source_number = int(get_optional_number(dataset, "SeriesNumber"))
        dataset.add_new("SeriesNumber", "IS", (source_number + SERIES_NUMBER_OFFSET) % 2**31)
        source_description = "/".join(map(str, get_values(dataset, "SeriesDescription")))
        description = ": ".join(filter(None, [self._label, source_description]))
        # Validators count the limit of 64 in bytes.
        dataset.add_new(
            "SeriesDescription", "LO", description.encode()[:64].decode(errors="ignore")
        )
        dataset.DerivationDescription = f"wavecnn {VERSION}: {self._derivation}"[:1024]
        equipment = Dataset()
        equipment.Manufacturer, equipment.ManufacturerModelName = "wavecnn", self._label
        equipment.SoftwareVersions = VERSION
        equipment.ContributionDescription = self._derivation[:1024]
        equipment.PurposeOfReferenceCodeSequence = [_create_code("109102", "Processing Equipment")]
        previous_items = dataset.get("ContributingEquipmentSequence") or ()
        dataset.add_new("ContributingEquipmentSequence", "SQ", [*previous_items, equipment])


def derive_header(dataset: Dataset, frames: list[Frame], is_color: bool) -> Dataset:
    """Turn the source header `dataset`, of `frames`, into that of an uncompressed derived image.

    With `is_color` the result describes interleaved RGB, and otherwise one channel.
    """
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_little_endian:
        dataset = Dataset({element.tag: element for element in dataset})
    set_uncompressed_syntax(dataset, syntax.is_implicit_VR)
    # Groups 0 and 2 belong to the network command and to the file meta information.
    for tag in [*STALE_TAGS, *(tag for tag in dataset.keys() if tag >> 16 in (0, 2, 0x7FE0))]:  # noqa: SIM118
        dataset.pop(tag, None)
    if syntax in LOSSY_SYNTAXES:
        dataset.LossyImageCompression = "01"
    if is_color:
        dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 3, "RGB"
        dataset.PlanarConfiguration = 0
    elif dataset.SamplesPerPixel > 1:
        dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    if all(frame.in_hu for frame in frames):
        # "US" means HU only in an original image.
        for element in dataset.iterall() if is_enhanced(dataset) else [dataset.get(0x00281054)]:
            if element is not None and element.keyword == "RescaleType" and element.value == "US":
                element.value = "HU"
    _mark_derived(dataset)
    return dataset


def set_uncompressed_syntax(dataset: Dataset, is_implicit: bool = False) -> None:
    """Replace the file meta group. Keeping the source's VR encoding lets elements be copied."""
    dataset.preamble, dataset.file_meta = None, FileMetaDataset()
    syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    dataset.file_meta.TransferSyntaxUID = syntax


def is_enhanced(dataset: Dataset) -> bool:
    """Return whether `dataset` is of a class that describes its frames in functional groups."""
    return bool(ENHANCED_CLASS_NAME.search(dataset.SOPClassUID.name))


def _mark_derived(dataset: Dataset) -> None:
    image_type = get_values(dataset, "ImageType")
    is_primary = is_enhanced(dataset) or dataset.SOPClassUID in PRIMARY_ONLY_CLASSES
    second_value = (image_type[1:2] or ["PRIMARY"]) if is_primary else ["SECONDARY"]
    dataset.ImageType = ["DERIVED", *second_value, *image_type[2:]]
    source = Dataset()
    source.ReferencedSOPClassUID = dataset.SOPClassUID
    source.ReferencedSOPInstanceUID = dataset.SOPInstanceUID
    if not is_enhanced(dataset):
        dataset.add_new("SourceImageSequence", "SQ", [source])
        return
    for keyword in ORIGINAL_ONLY_KEYWORDS:
        dataset.pop(keyword, None)
    for element in dataset.iterall():
        if element.keyword == "FrameType":
            element.value = ["DERIVED", *element.value[1:]]
    # An enhanced image names its source in a functional group, and again with its series and study.
    series, study = Dataset(), Dataset()
    series.SeriesInstanceUID, series.ReferencedSOPSequence = dataset.SeriesInstanceUID, [source]
    study.StudyInstanceUID, study.ReferencedSeriesSequence = dataset.StudyInstanceUID, [series]
    if dataset.get("SharedFunctionalGroupsSequence"):
        derivation, reference = Dataset(), Dataset(source)
        reference.PurposeOfReferenceCodeSequence = [
            _create_code("121322", "Source image for image processing operation")
        ]
        derivation.SourceImageSequence = [reference]
        if dataset.SOPClassUID == uid.EnhancedUSVolumeStorage:
            dataset.SourceImageSequence = [reference]
        derivation.DerivationCodeSequence = [_create_code("113087", "Smoothing")]
        for group in dataset.get("PerFrameFunctionalGroupsSequence") or ():
            group.pop("DerivationImageSequence", None)
        dataset.SharedFunctionalGroupsSequence[0].DerivationImageSequence = [derivation]
        dataset.SourceImageEvidenceSequence = [study]


def _create_code(value: str, meaning: str) -> Dataset:
    code = Dataset()
    code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = value, "DCM", meaning
    return code
