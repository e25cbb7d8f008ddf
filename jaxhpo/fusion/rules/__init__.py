"""The padding rules, by the name of their primitive. Any other primitive runs at exact shapes."""

from jaxhpo.fusion.rules import arithmetic, convolution, indexing, pooling, random, slicing
from jaxhpo.fusion.rules.rule import Call, Form, Rule

RULES: dict[str, Rule] = {
    name: rule
    for module in (arithmetic, convolution, indexing, pooling, random, slicing)
    for name, rule in module.RULES.items()
}

__all__ = ["RULES", "Call", "Form", "Rule"]
