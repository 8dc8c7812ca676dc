# Each target uses the packages that PYTHON has, and otherwise fetches them: see tools/environment.py.
PYTHON ?= python3
JOBS ?= $(shell nproc)
# Each test process holds PyTorch, and on a GPU a CUDA context.
TEST_JOBS ?= $(shell echo $$(( $(JOBS) < 12 ? $(JOBS) : 12 )))
# More arguments for pytest or the benchmark, as in `make test-python ARGS="-k clipping"`.
ARGS ?=
# Without a GPU, `make test` takes a sample of the slowest tests. `make test LONG=1` runs them all.
LONG ?=

# $(call with,PURPOSE) starts a command line in which $$python, and the programs beside it, serve that purpose.
with = python=$$($(PYTHON) tools/environment.py $(1)) && \
       export PATH="$${python%/*}:$$PATH" PYTHONPATH="$(CURDIR)/python$${PYTHONPATH:+:$$PYTHONPATH}" &&
# Test processes share the processors, so OpenMP's idle threads should sleep and not spin. Without bytecode, each of them
# would compile PyTorch's source again.
pytest = export OMP_WAIT_POLICY=passive && unset PYTHONDONTWRITEBYTECODE && "$$python" -m eachwise build && \
         "$$python" -m pytest $$("$$python" -c 'import xdist' 2>/dev/null && echo --numprocesses=$(TEST_JOBS) --dist=worksteal)
cpp_files = $(shell find bench examples include src tests \
                         -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh')
# The compiler for CUDA Tile, from NVIDIA's packages.
TILE_HOME ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/eachwise-dev/tile
tile_packages = cuda-toolkit[tileiras,nvcc,nvvm,cccl]==13.4.*
tile_nvcc = $(TILE_HOME)/cuda/bin/nvcc
# $(call build_tile,TARGETS)
build_tile = $(call with,test) CUDACXX="$(tile_nvcc)" cmake --preset tile && \
             cmake --build build/tile --parallel $(JOBS) --target $(1)

# Other host compilers for nvcc. Where the system has no g++ 13 or 14, conda-forge's is fetched with micromamba.
GXX_HOME ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/eachwise-dev/gxx
fetched_gxx = $(GXX_HOME)/bin/x86_64-conda-linux-gnu-g++
HOST_GXX ?= $(or $(shell command -v g++-13 || command -v g++-14),$(fetched_gxx))
HOST_CLANG ?= clang++-19

.PHONY: tile-compiler compile-tile test-tile bench-tile host-compilers test-host-compilers test-aarch64
.PHONY: demo bench library test test-cpp test-python test-newest-torch test-oldest-torch test-sanitizers \
        test-installs compile-benchmarks figures format lint
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

demo: library
	@$(call with,run) "$$python" -m eachwise bench --workload resnet50

bench: library
	@$(call with,run) "$$python" -m eachwise bench $(ARGS)

# Builds libeachwise into the checkout, so that PYTHONPATH=python finds a whole package.
library:
	@$(call with,run) \
	cmake -S . -B build/lib -DCMAKE_BUILD_TYPE=Release -DEACHWISE_BUILD_LIBRARY=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	      -DCMAKE_INSTALL_MESSAGE=NEVER --log-level=WARNING && \
	cmake --build build/lib --parallel $(JOBS) && \
	cmake --install build/lib --prefix python --component python

test: test-cpp test-python

test-cpp:
	@$(call with,test) \
	cmake --preset dev $(if $(LONG),-D,-U)EACHWISE_LONG_TESTS$(if $(LONG),=ON) && \
	cmake --build --preset dev --parallel $(JOBS) && ctest --preset dev --parallel $(JOBS)

test-python: library
	@$(call with,test) $(pytest) $(if $(LONG),--long) $(ARGS)

# The tests of what depends most on PyTorch's version.
test-newest-torch: library
	@$(call with,newest-torch) $(pytest) $(ARGS) \
	$(patsubst %,tests/python/*/test_%.py,autograd bad_input clipping enable lists modes_and_subclasses stock_optimizers \
	                                    optim_protocol optim_checkpoints fuse fuse_programs own_backward)

test-oldest-torch: library
	@$(call with,oldest-torch) $(pytest) $(ARGS)

test-sanitizers:
	@$(call with,test) "$$python" tools/sanitize.py $(ARGS)

test-installs:
	@$(call with,test) "$$python" tools/try_installs.py $(ARGS)

# Only to see that they compile, so nothing is optimized.
compile-benchmarks:
	@$(call with,test) cmake --preset bench -B build/bench-unoptimized -DCMAKE_BUILD_TYPE=None \
	      -DCMAKE_CUDA_ARCHITECTURES=90-virtual -DCMAKE_CUDA_FLAGS=--Ofast-compile=max && \
	cmake --build build/bench-unoptimized --parallel $(JOBS)

figures: library
	@$(call with,test) cmake --preset bench && cmake --build --preset bench --parallel $(JOBS) && \
	"$$python" tools/figures/measure.py $(ARGS) && "$$python" tools/figures/render.py

tile-compiler: $(tile_nvcc)
	@echo $(tile_nvcc)

# The packages lack two of the toolkit's links, which CMake looks for. The last link marks the install as whole.
$(tile_nvcc):
	$(PYTHON) -m venv "$(TILE_HOME)"
	"$(TILE_HOME)/bin/python" -m pip install --disable-pip-version-check '$(tile_packages)'
	cd "$(TILE_HOME)"/lib/python*/site-packages/nvidia/cu13 && ln -sfn lib lib64 && \
	ln -sf libcudart.so.13 lib/libcudart.so && ln -sfn "$$PWD" "$(TILE_HOME)/cuda"

# What can be checked of the CUDA Tile back end without a GPU.
compile-tile: $(tile_nvcc)
	@$(call build_tile,tile_tests) && ctest --test-dir build/tile -L tile_compile --output-on-failure -j $(JOBS)

test-tile: $(tile_nvcc)
	@$(call build_tile,tile_tests) && ctest --test-dir build/tile -L tile --output-on-failure -j $(JOBS)

bench-tile: $(tile_nvcc)
	@$(call build_tile,eachwise_bench) && \
	build/tile/bench/eachwise_bench --rows '^(activation|binary|babelstream|memory)/' $(ARGS)

host-compilers: $(filter $(fetched_gxx),$(HOST_GXX))

$(fetched_gxx):
	micromamba create --yes --quiet --prefix "$(GXX_HOME)" --channel conda-forge gxx_linux-64=13

# Builds the examples with each, and checks that the host and the device agree on their kernels. With clang, nvcc can
# drop a call and only warn, so there every built-in function is compiled too, and warnings are errors.
test-host-compilers: host-compilers
	@$(call with,test) for compiler in $(HOST_GXX) $(HOST_CLANG); do \
	  folder="build/host-$${compiler##*/}" && \
	  cmake --preset dev -B "$$folder" -DCMAKE_CUDA_HOST_COMPILER="$$(command -v $$compiler || echo $$compiler)" \
	        -DEACHWISE_WARNINGS_AS_ERRORS=ON && \
	  cmake --build "$$folder" --parallel $(JOBS) --target examples $$([ $$compiler = $(HOST_CLANG) ] && echo gpu_types) && \
	  ctest --test-dir "$$folder" -R '^(example_|linking.registered)' --output-on-failure --no-tests=error || exit; \
	done

# Needs Debian's g++-aarch64-linux-gnu, qemu-user and libsleef3:arm64.
AARCH64_SLEEF ?= /usr/lib/aarch64-linux-gnu/libsleef.so.3
test-aarch64:
	cmake -S . -B build/aarch64 -DCMAKE_BUILD_TYPE=Release -DEACHWISE_BUILD_LIBRARY=ON -DCMAKE_SYSTEM_NAME=Linux \
	      -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
	cmake --build build/aarch64 --parallel $(JOBS) --target vector_set_test
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/src/vector_set_test "$(AARCH64_SLEEF)"

format: library
	@$(call with,lint) "$$python" tools/operations.py && clang-format -i $(cpp_files) && ruff check --quiet --fix-only && ruff format

lint: library
	@$(call with,lint) \
	clang-format --dry-run --Werror $(cpp_files) && ruff check && ruff format --check && mypy && \
	cmake/lint.sh && "$$python" tools/tidy_library.py
