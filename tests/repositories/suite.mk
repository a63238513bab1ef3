# The steps of `make test-repositories`, which runs other projects from their own checkouts.
.PHONY: build/repositories-tested build/frames-found

# Each is OWNER/NAME/COMMIT.
PINNED := $(file < tests/repositories/commits.txt)
# It may name a folder of your own, with a checkout under each NAME. The tests work on copies.
REPOSITORIES ?= build/checkouts
CHECKOUTS := $(foreach pinned,$(PINNED),build/checkouts/$(word 2,$(subst /, ,$(pinned))))
# Only the tests that compare with it put it on their path.
REAL_SPCONV ?= build/spconv

# One test at a time, since each starts programs that use every core.
build/repositories-tested: build/frames-found build .venv/deployment $(foreach name,repositories mmdet3d-0.17 mmdet3d-1.0,build/$(name)/installed) \
		build/mmdet3d-0.17/mpi \
		$(filter build/spconv $(REPOSITORIES)/%,$(REAL_SPCONV) $(CHECKOUTS))
	REPOSITORIES="$(REPOSITORIES)" REAL_SPCONV="$(REAL_SPCONV)" \
		build/repositories/bin/python -m pytest -m repositories tests/repositories $(TESTS)

build/frames-found:
	@[ -f ../shared/frames/kitti/frame.json -a -f ../shared/frames/nuscenes/frame.json ] || { \
		echo "These tests need a frame of KITTI and one of nuScenes, which are not ours to ship."; \
		echo "Put them in ../shared/frames/kitti and ../shared/frames/nuscenes, as docs/formats.md describes."; exit 1; } >&2

# With some history, since one test takes an earlier commit.
build/checkouts/%: pinned = $(subst /, ,$(foreach each,$(PINNED),$(if $(findstring /$*/,$(each)),$(each))))
build/checkouts/%: tests/repositories/commits.txt
	rm -rf $@ $@.partial
	git init --quiet $@.partial
	git -C $@.partial fetch --quiet --depth 30 https://github.com/$(word 1,$(pinned))/$* $(word 3,$(pinned))
	git -C $@.partial update-ref HEAD FETCH_HEAD
	mv $@.partial $@

# It has no spconv, cumm or torch_scatter, so that driveops stands in for them.
build/repositories/installed: .venv/created src/driveops/cli/stacks/table.py | .venv/built
	$(call layered_environment,$(@D))
	for stack in mmdet3d-1.4 openpcdet pointcept; do PIP_QUIET=1 $(@D)/bin/python -m driveops install $$stack; done
	touch $@

# For the one rank of MIT's BEVFusion.
build/mmdet3d-0.17/mpi: build/mmdet3d-0.17/installed
	$(@D)/bin/python -m pip install --quiet mpich
	touch $@

# The CPU build. Without --no-deps, pip would put a second NumPy there.
build/spconv: | .venv/created
	$(PIP) --no-deps --target $@ spconv==2.3.8 "cumm==0.7.*" pccm ccimport pybind11 fire termcolor lark portalocker
