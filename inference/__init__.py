"""The driver, its engines and its diagnostics. Names no particular model."""

# ArviZ imports NumPyro lazily. Importing a submodule before the package has loaded would break `numpyro.factor`.
from numpyro import __version__ as _numpyro_version  # noqa: F401

from audiobayes.inference.convolutive.expectation_propagation import ExpectationPropagation as ExpectationPropagation
from audiobayes.inference.convolutive.mean_field import ConvolutiveMeanField as ConvolutiveMeanField
from audiobayes.inference.convolutive.narrowband import Narrowband as Narrowband
from audiobayes.inference.convolutive.sparse_mode import SparseMode as SparseMode
from audiobayes.inference.diagnostics.checks import compare as compare
from audiobayes.inference.diagnostics.checks import held_out_likelihood as held_out_likelihood
from audiobayes.inference.diagnostics.checks import hold_out as hold_out
from audiobayes.inference.diagnostics.checks import image_sampler as image_sampler
from audiobayes.inference.diagnostics.checks import tail_check as tail_check
from audiobayes.inference.diagnostics.full_bayes import full_bayes as full_bayes
from audiobayes.inference.diagnostics.guides import fixed_model as fixed_model
from audiobayes.inference.diagnostics.guides import impulse_guide as impulse_guide
from audiobayes.inference.diagnostics.verdicts import verdict as verdict
from audiobayes.inference.driver import ConvergenceWarning as ConvergenceWarning
from audiobayes.inference.driver import Fit as Fit
from audiobayes.inference.driver import fit as fit
from audiobayes.inference.driver import posterior as posterior
from audiobayes.inference.e_step import EStep as EStep
from audiobayes.inference.general.engines import Exact as Exact
from audiobayes.inference.general.engines import MonteCarlo as MonteCarlo
from audiobayes.inference.general.engines import Variational as Variational
from audiobayes.inference.general.sampling import SamplingEStep as SamplingEStep
from audiobayes.inference.impulses.e_step import ImpulseEStep as ImpulseEStep
from audiobayes.inference.impulses.gamma import VariationalGamma as VariationalGamma
from audiobayes.inference.impulses.mean_field import ImpulseMeanField as ImpulseMeanField
from audiobayes.inference.impulses.nodes import Nodes as Nodes
from audiobayes.inference.impulses.quadrature import FineQuadrature as FineQuadrature
from audiobayes.inference.impulses.quadrature import Quadrature as Quadrature
from audiobayes.inference.impulses.target import ImpulseTarget as ImpulseTarget
from audiobayes.inference.impulses.warm_up import NoImpulses as NoImpulses
from audiobayes.inference.markov.block import Block as Block
from audiobayes.inference.markov.sweep import Collapsed as Collapsed
from audiobayes.inference.markov.sweep import Sweep as Sweep
from audiobayes.inference.metropolis import GridMetropolis as GridMetropolis
from audiobayes.inference.metropolis import ImpulseKernel as ImpulseKernel
from audiobayes.inference.metropolis import MetropolisHastings as MetropolisHastings
from audiobayes.inference.metropolis import PriorMetropolis as PriorMetropolis
from audiobayes.inference.planning import Plan as Plan
from audiobayes.inference.posterior import Posterior as Posterior
from audiobayes.inference.program import Program as Program
from audiobayes.inference.program import UnsupportedModel as UnsupportedModel
