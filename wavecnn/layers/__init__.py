"""Weight-free transforms as Keras layers. All are channels-last and take any height and width."""

from wavecnn.layers.dual_tree import DualTreeDWT2D, DualTreeIDWT2D
from wavecnn.layers.dwt import DWT2D, IDWT2D
from wavecnn.layers.multilevel import WaveDec2D, WaveRec2D
from wavecnn.layers.padding import CropLike, Margin, PadToMultiple, mirror_pad
from wavecnn.layers.shearlet import INSST2D, NSST2D
from wavecnn.layers.swt import ISWT2D, SWT2D
from wavecnn.layers.thresholds import HardThreshold, SemiSoftThreshold, SoftThreshold

__all__ = [
    "DWT2D",
    "IDWT2D",
    "INSST2D",
    "ISWT2D",
    "NSST2D",
    "SWT2D",
    "CropLike",
    "DualTreeDWT2D",
    "DualTreeIDWT2D",
    "HardThreshold",
    "Margin",
    "PadToMultiple",
    "SemiSoftThreshold",
    "SoftThreshold",
    "WaveDec2D",
    "WaveRec2D",
    "mirror_pad",
]
