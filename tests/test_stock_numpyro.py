"""The shipped models and distributions under NumPyro's own tools."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpyro import optim
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, init_to_feasible
from numpyro.infer.autoguide import AutoNormal

import audiobayes
from audiobayes import models
from audiobayes.audio.lapped import MDCT

pytestmark = pytest.mark.usefixtures("quick_compilation")

RNG = np.random.default_rng(0)
SPECTRUM, RESPONSES = (RNG.normal(size=(*shape, 2)) @ [1, 1j] for shape in ((8, 10, 2), (2, 8, 2)))
CLIP, BLIND = models.Clip.plain(8, 10, 2, SPECTRUM), models.BlindClip.plain(2, 8, 10, 2, SPECTRUM)
FILTERED = RNG.normal(size=(40, 2)), RNG.normal(size=(2, 4, 2)), (MDCT(16),)
SHIPPED = {
    **dict.fromkeys((models.arc, models.guided, models.gevd, models.gamma_chain), (CLIP,)),
    **dict.fromkeys((models.student_sources, models.sparse_sources), FILTERED),
    models.multichannel_nmf: (BLIND,),
    models.narrowband_sources: (SPECTRUM, RESPONSES),
}


@pytest.mark.parametrize("model", SHIPPED, ids=lambda model: model.__name__)
def test_predictive_svi_and_nuts_run(model):
    args, key = SHIPPED[model], jax.random.key(0)

    def bound():
        model(*args)

    @jax.jit
    def run():
        svi = SVI(bound, AutoNormal(bound), optim.Adam(0.02), Trace_ELBO())
        mcmc = MCMC(NUTS(bound, max_tree_depth=3), num_warmup=10, num_samples=4, progress_bar=False)
        mcmc.run(key, extra_fields=["potential_energy"])
        losses = svi.run(key, 60, progress_bar=False).losses
        return Predictive(bound, num_samples=2)(key), losses, mcmc.get_extra_fields()["potential_energy"]

    drawn, losses, energies = run()
    assert all(np.isfinite(each).all() for each in jax.tree.leaves((drawn, losses, energies)))
    assert losses[-10:].mean() < losses[:10].mean() or model is models.gevd  # which has nothing to learn


def test_distributions_take_batch_dimensions():
    sizes = np.array([1.0, 2.5])[:, None, None, None] * RNG.lognormal(size=(2, 8, 10))
    shape = models.coefficient_shapes(40, *FILTERED[1:])[0]
    coefficients, scales = RNG.normal(size=(2, *shape)), RNG.lognormal(size=(2, *shape[1:]))
    cases = [
        (lambda v: models.DiagonalisedGaussian([v[..., 0, :, :]], [1.0], CLIP.basis), sizes, SPECTRUM),
        (lambda v: models.ComplexGaussian([v[..., 0, :, :], 1.0], [np.diag([1, 2.0]), np.eye(2)]), sizes, SPECTRUM),
        (lambda v: models.NarrowbandMixture(v, RESPONSES, 0.3), sizes, SPECTRUM),
        (lambda s: models.ConvolutiveMixture([s], FILTERED[2], FILTERED[1], 0.3, 40), coefficients, FILTERED[0]),
        (lambda scale: models.PatchStudentT(4.0, scale, shape, (2, 1)), scales, coefficients[0]),
        (lambda scale: models.RadialLaplace(scale, shape), scales, coefficients[0]),
    ]

    @jax.jit
    def run():
        return [
            (law(batch).log_prob(x), jax.vmap(lambda one: law(one).log_prob(x))(batch), law(batch).sample(key, (3,)))  # noqa: B023
            for (law, batch, x), key in zip(cases, jax.random.split(jax.random.key(0), len(cases)), strict=True)
        ]

    for (together, apart, drawn), (_, _, x) in zip(run(), cases, strict=True):
        np.testing.assert_allclose(together, apart, rtol=1e-4)
        assert drawn.shape == (3, 2, *x.shape)
    narrowband = models.NarrowbandMixture(sizes[0], RESPONSES, 0.3)
    both = jax.jit(narrowband.log_prob)(np.stack([SPECTRUM, 2 * SPECTRUM]))
    np.testing.assert_allclose(both[1], jax.jit(narrowband.log_prob)(2 * SPECTRUM), rtol=1e-4)


def test_from_a_recording_to_its_clip_and_from_draws_back_to_audio():
    scene = audiobayes.examples.noisy_scene(1, seconds=0.6, rate=4000)
    prepared, result = (each(scene.mixture, 4000) for each in (audiobayes.prepare, audiobayes.denoise))
    np.testing.assert_array_equal(prepared.clip.spectrum, result.clip.spectrum)
    assert not prepared.clip.heard[-20:].any()
    kernel = NUTS(models.guided, max_tree_depth=4, init_strategy=init_to_feasible)
    mcmc = MCMC(kernel, num_warmup=30, num_samples=10, progress_bar=False)
    mcmc.run(jax.random.key(0), prepared.clip)
    heard = prepared.to_audio(models.guided, mcmc.get_samples())
    assert heard.shape == (10, 1, 2400, 1) and np.ptp(heard, axis=0).any()
    for audio in (heard[:, 0], result.to_audio(mcmc.get_samples())):
        assert np.std(audio.mean(0) - result.speech) < 0.1 * result.speech.std()
    # The padding counts for nothing, whatever the model makes of it.
    louder = replace(prepared.clip, speech_power=np.where(prepared.clip.heard, prepared.clip.speech_power, 9))
    density = jax.jit(lambda clip: audiobayes.inference.Program.bind(models.guided, (clip,), {}).log_density({}))
    assert density(louder) == density(prepared.clip)
