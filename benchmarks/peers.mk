# The other tools, each in an environment of its own under .peers, since their pins conflict.
# OpenTau and LeRobot need particular Pythons and FFmpeg 7, which micromamba provides.
PYTHON ?= python3
CONDA := micromamba create --yes --quiet --channel conda-forge pip ffmpeg=7 --prefix
PIP = $(@D)/bin/python -m pip install --quiet

PEERS := opentau lerobot openpi tokenizers1 transformers453 transformers457
all: $(PEERS:%=.peers/%/.installed)

.peers/opentau/.installed:
	test -x $(@D)/bin/python || $(CONDA) $(abspath $(@D)) python=3.10
	$(PIP) opentau==0.14.0 torch==2.10.0 torchvision==0.25.0
	touch $@

# robomix itself runs in this one, so a new dependency has to reach it.
.peers/lerobot/.installed: pyproject.toml
	test -x $(@D)/bin/python || $(CONDA) $(abspath $(@D)) python=3.12
	$(PIP) 'lerobot[training,pi,diffusion]==0.6.1' --editable '.[lerobot]'
	touch $@

openpi := openpi-client==0.1.2 typing_extensions
tokenizers1 := 'tokenizers>=1,<2' scipy
transformers453 := transformers==4.53.2 scipy
transformers457 := transformers==4.57.6 scipy

.peers/%/.installed:
	$(PYTHON) -m venv $(@D)
	$(PIP) $($*)
	touch $@
