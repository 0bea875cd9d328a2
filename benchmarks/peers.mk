# The other tools, each in an environment of its own under .peers, since their pins conflict.
# OpenTau and LeRobot need particular Pythons and FFmpeg 7, which micromamba provides.
PYTHON ?= python3
CONDA := micromamba create --yes --quiet --channel conda-forge pip ffmpeg=7 --prefix
PIP = $(@D)/bin/python -m pip install --quiet --no-compile

PEERS := tfds opentau lerobot lerobot06 openpi tokenizers1 transformers453 transformers457
all: $(PEERS:%=.peers/%/.installed) .peers/lerobot/.policies

# robomix itself runs in the trainers' environments, so a new dependency has to reach them.
.peers/opentau/.installed: pyproject.toml
	test -x $(@D)/bin/python || $(CONDA) $(abspath $(@D)) python=3.10
	$(PIP) opentau==0.14.0 torch==2.10.0 torchvision==0.25.0 --editable .
	touch $@

lerobot := 0.7.1
lerobot06 := 0.6.1
# LeRobot's converter to Lance.
lerobot_tools := lerobot-lancedb==0.3.1

.peers/lerobot/.installed .peers/lerobot06/.installed: pyproject.toml
	test -x $(@D)/bin/python || $(CONDA) $(abspath $(@D)) python=3.12
	$(PIP) 'lerobot[training,pi,diffusion,smolvla]==$($(notdir $(@D)))' 'faker>=33,<35' \
		$($(notdir $(@D))_tools) --editable '.[lerobot,hdf5,lance,zarr,ros,serve,explore,test]'
	touch $@

# What GR00T, WALL-X and MolmoAct2 need. `make lerobot` does without it, and skips their tests.
.peers/lerobot/.policies: .peers/lerobot/.installed
	$(PIP) 'lerobot[groot,wallx,molmoact2]==$(lerobot)'
	touch $@

openpi := openpi-client==0.1.2 typing_extensions
tfds := tensorflow-cpu tensorflow-datasets importlib-resources
tokenizers1 := 'tokenizers>=1,<2' scipy
transformers453 := transformers==4.53.2 scipy
transformers457 := transformers==4.57.6 scipy

.peers/%/.installed:
	$(PYTHON) -m venv $(@D)
	$(PIP) $($*)
	touch $@
