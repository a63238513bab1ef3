# The steps of `make test-repositories`, which runs other projects from their own checkouts.
.PHONY: build/repositories-tested build/frames-found

# Each variable may name a checkout of your own. The tests work on copies.
OPENPCDET ?= build/checkouts/open-mmlab/OpenPCDet/8cacccec11db6f59bf6934600c9a175dae254806
POINTCEPT ?= build/checkouts/Pointcept/Pointcept/d74c646db6abec569d0f23e0c34e7ddfce142789
MMDETECTION3D ?= build/checkouts/open-mmlab/mmdetection3d/fe25f7a51d36e3702f961e198894580d83c4387b
# Only the tests that compare with it put it on their path.
REAL_SPCONV ?= build/spconv

# One test at a time, since each starts programs that use every core.
build/repositories-tested: build/frames-found build build/repositories/installed $(filter build/%,$(REAL_SPCONV) $(OPENPCDET) $(POINTCEPT) $(MMDETECTION3D))
	OPENPCDET="$(OPENPCDET)" POINTCEPT="$(POINTCEPT)" MMDETECTION3D="$(MMDETECTION3D)" REAL_SPCONV="$(REAL_SPCONV)" \
		build/repositories/bin/python -m pytest -m repositories tests/repositories $(TESTS)

build/frames-found:
	@[ -f ../shared/frames/kitti/frame.json -a -f ../shared/frames/nuscenes/frame.json ] || { \
		echo "These tests need a frame of KITTI and one of nuScenes, which are not ours to ship."; \
		echo "Put them in ../shared/frames/kitti and ../shared/frames/nuscenes, as docs/formats.md describes."; exit 1; } >&2

# The stem is OWNER/NAME/COMMIT.
build/checkouts/%:
	rm -rf $@.partial
	git init --quiet $@.partial
	git -C $@.partial fetch --quiet --depth 1 https://github.com/$(*D) $(*F)
	git -C $@.partial checkout --quiet --detach FETCH_HEAD
	mv $@.partial $@

build/repositories/created: .venv/created
	$(call layered_environment,$(@D))
	touch $@

# It has no spconv, cumm or torch_scatter, so that driveops stands in for them.
build/repositories/installed: build/repositories/created $(wildcard tests/repositories/requirements-*.txt)
	$(@D)/bin/python -m pip install --quiet mmcv-lite==2.2.0 $(addprefix --requirement ,$(filter %.txt,$^))
	$(call install_detectors,$(@D)/bin/python)
	touch $@

# The CPU build. Without --no-deps, pip would put a second NumPy there.
build/spconv: | .venv/created
	$(PIP) --no-deps --target $@ spconv==2.3.8 "cumm==0.7.*" pccm ccimport pybind11 fire termcolor lark portalocker
