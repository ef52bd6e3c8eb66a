"""Reproduce the fuzzy recurrent filter, and compare it with a sigmoid one and a median filter."""

from skimage import data
from study import Study, create_noise_settings, create_noisy_examples

from wavecnn import models

study = Study(__doc__, steps=400)
study.precision = "float32"
noise = create_noise_settings(["impulse"], 0.1, 0.4)
pairs = (
    study.sample_training_pairs(photograph=1),
    study.create_validation_pairs("mri", "impulse", 0.25),
    noise,
)
rule = {"optimizer": "minimum-norm", "learning_rate": 1.0, "schedule": "constant"}
patch_settings = {"patch": 32, "batch": 8}
methods = {
    "fuzzy, minimum-norm rule": study.train_model(
        "fuzzy-rule", models.fuzzy_rnn, *pairs, **patch_settings, **rule
    ),
    "sigmoid": study.train_model(
        "sigmoid", models.sigmoid_rnn, *pairs, **patch_settings, learning_rate=2e-2
    ),
    "median": "median",
}
if not study.full:
    gradient_model = study.train_model(
        "fuzzy", models.fuzzy_rnn, *pairs, **patch_settings, learning_rate=2e-2
    )
    methods["fuzzy, backpropagation"] = gradient_model

camera = data.camera().reshape(256, 2, 256, 2).mean((1, 3)).astype("f") / 255
for percent in (10, 20, 30, 40):
    examples = create_noisy_examples([camera] * min(3, study.images), "impulse", percent / 100)
    scores = study.compare_methods(f"camera, {percent} percent", examples, methods)
    for name in (method for method in methods if method.startswith("fuzzy")):
        study.report_difference(scores, name, "sigmoid")
study.write_results()
