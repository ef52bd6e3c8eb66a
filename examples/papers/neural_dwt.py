"""Reproduce NeuralDWT, and compare it with wavelet shrinkage, NLM, sparse coding and an LSTM."""

from skimage import data
from study import Study, create_noise_settings, create_noisy_examples, select_installed_baselines

from wavecnn import baselines, models

study = Study(__doc__, steps=400)
study.precision = "float32"
noise = create_noise_settings(["gaussian"], 10 / 255, 70 / 255)
pairs = (
    study.sample_training_pairs(photograph=1),
    study.create_validation_pairs("ultrasound", "gaussian", 0.1),
    noise,
)
stage_settings = {"epochs": 2, "learning_rate": 1e-2}
stages = [
    {**stage_settings, "layers": "classifier", "loss": "crossentropy"},
    {**stage_settings, "layers": "enhancer", "targets": None, "learning_rate": 3e-2},
]
methods = {
    "NeuralDWT": study.train_model("NeuralDWT", models.neural_dwt, *pairs, stages),
    "LSTM": study.train_model("LSTM", models.lstm_denoiser, *pairs, learning_rate=1e-2),
    "dual tree, 2 levels": baselines.DualTreeShrinkage(level=2),
    **select_installed_baselines("dual-tree", "wavelet", "nlm", "dictionary"),
    "shipped neural-dwt": "neural-dwt",
}

camera = data.camera().reshape(256, 2, 256, 2).mean((1, 3)).astype("f") / 255
for sigma in (10, 20, 30, 50, 70):
    examples = create_noisy_examples([camera] * min(2, study.images), "gaussian", sigma / 255)
    study.compare_methods(f"camera, sigma {sigma}", examples, methods)
study.compare_methods(
    "ultrasound",
    create_noisy_examples(study.load_clean_images("ultrasound"), "gaussian", 0.07),
    methods,
)
study.write_results()
