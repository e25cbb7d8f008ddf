from .optuna_export import to_optuna as to_optuna
from .optuna_sampler import OptunaSampler as OptunaSampler
from .tensorboard import TensorBoard as TensorBoard
