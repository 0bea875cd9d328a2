"""What OpenTau reads: the tokenizer and a plain mixture, and the output of its fit script."""

from robomix.integrations.opentau import fit_script
from robomix.integrations.opentau.mixture import export_bundle

__all__ = ["export_bundle", "fit_script"]
