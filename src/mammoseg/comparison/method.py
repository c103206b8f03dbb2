"""A method in a comparison: a network and a loss, each with options."""

from itertools import product

from mammoseg.core.schema import Schema
from mammoseg.training.recipe import Recipe


class Method(Schema):
    """Each field is a name, optionally with options (`cr-asp:clusters=3`) or a grid of them (`focal:gamma=1|2`)."""

    network: str
    loss: str

    @property
    def name(self) -> str:
        """The method's label. The names of stored run directories derive from it, so it must not change."""
        return f"{self.network}, {self.loss}"

    def __str__(self) -> str:
        return self.name

    def expand_grid(self) -> list["Method"]:
        """Return one method for each combination of the option values."""
        pairs = product(_expand_options(self.network), _expand_options(self.loss))
        return [Method(network=network, loss=loss) for network, loss in pairs]

    def apply_to(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with this method's network, loss and options."""
        settings = []
        for section, choice in (("network", self.network), ("loss", self.loss)):
            name, *options = choice.split(":")
            settings.append(f"{section}.name={name}")
            settings += [f"{section}.{option}" for option in options]
        return recipe.override(*settings)


def _expand_options(choice: str) -> list[str]:
    name, *options = choice.split(":")
    alternatives = []
    for option in options:
        key, separator, values = option.partition("=")
        alternatives.append([f"{key}{separator}{value}" for value in values.split("|")])
    return [":".join([name, *combination]) for combination in product(*alternatives)]
