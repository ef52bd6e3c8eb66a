"""Reproduce the SWT-CNN, and compare it with Image-CNN, NLM, sparse coding and BM3D."""

import numpy as np
from study import Study, select_installed_baselines

import wavecnn
from wavecnn import baselines, models
from wavecnn.datasets.in_memory import TrainingImage, create_in_memory_pairs
from wavecnn.evaluation.figures import SOFT_TISSUE

study = Study(__doc__, steps=240)
for split in ("val", "test", "train"):
    if not (path := study.output / f"{split}.h5").exists():
        series = study.read_series("ct", split)
        short_series = (
            series if study.full or split != "train" else [s for s in series if len(s) <= 6]
        )
        wavecnn.simulate_low_dose(
            short_series or series, path, 5e4, filter="shepp-logan", views=360
        )
train, val, test = (
    wavecnn.datasets.open_pairs(study.output / f"{split}.h5") for split in ("train", "val", "test")
)
if not study.full:
    center = np.array([study.crop_center(image, 128) for image in (val[0].input, val[0].truth)])
    validation_image = TrainingImage(center, val[0].patient)
    val = create_in_memory_pairs([validation_image], val.attributes)
builders = {"SWT-CNN": models.swt_cnn, "Image-CNN": models.image_cnn}
short_run_settings = {"patch": 40, "batch": 4, "detail": True, "learning_rate": 1e-3}
methods = {
    name: study.train_model(name, build, train, val, **short_run_settings)
    for name, build in builders.items()
}

# The paper scores regions of 100 x 100. The classical methods receive the true noise level.
regions = [
    (study.crop_center(p.input, 100), study.crop_center(p.truth, 100))
    for p in study.subsample(list(test))
]
sigma = float(np.median([(x - truth).std() for x, truth in regions]))
methods |= {
    name: baselines.BASELINES[name](sigma)
    for name in select_installed_baselines("nlm", "dictionary", "bm3d")
}
methods["shipped swt-cnn"] = "swt-cnn"
scores = study.compare_methods("low dose", regions, methods, (-1000, 1000), SOFT_TISSUE)
for other in list(methods)[1:-1]:
    study.report_difference(scores, "SWT-CNN", other)
study.write_results()
