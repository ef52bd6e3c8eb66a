"""The Muon optimizer, on a dictionary of kernels."""

import jax.numpy as jnp

WEIGHT_DECAY = 0.08


def orthogonalize(matrices, dtype):
    """Newton-Schulz iteration over the last two axes (Jordan et al., Muon, 2024)."""
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if is_tall else matrices
    x = (x / (jnp.linalg.norm(x, axis=(-2, -1), keepdims=True) + 1e-20)).astype(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return (x.mT if is_tall else x).astype(jnp.float32)


def update_params(state, gradients, learning_rate, dtype):
    """Muon, scaled to Adam's update size, for hidden kernels; Adam for input and output kernels."""
    params, momenta, variances = ({**group} for group in state)
    norm = jnp.sqrt(sum(jnp.sum(g**2) for g in gradients.values()))
    for name, gradient in gradients.items():
        gradient = jnp.where(jnp.isfinite(norm), gradient / (norm + 1e-20), 0)
        momenta[name] = 0.95 * momenta[name] + 0.05 * gradient
        direction = 0.95 * momenta[name] + 0.05 * gradient
        if name.startswith(("input", "output")):
            variances[name] = 0.99 * variances[name] + 0.01 * gradient**2
            update = 0.5 * direction / (jnp.sqrt(variances[name]) + 1e-12)
        else:
            is_block = name.startswith("blocks")
            shape = (-1, 9 * gradient.shape[-1], gradient.shape[-1]) if is_block else gradient.shape
            update = orthogonalize(direction.reshape(shape), dtype) * 0.2 * max(shape[-2:]) ** 0.5
            update = update.reshape(gradient.shape) + WEIGHT_DECAY * params[name]
        params[name] = params[name] - learning_rate * update
    return (params, momenta, variances), ~jnp.isfinite(norm)
