site_name: treadle
site_description: CUDA-style kernels in Python, on CPUs, NVIDIA GPUs and OpenCL devices
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site can be read straight from the disk
theme:
  name: readthedocs
  highlightjs: false  # It would come from the network. Pygments does the job at build time.
  navigation_depth: 2
hooks: [docs/site/hooks.py]
exclude_docs: /site/
watch: [README.md, CONTRIBUTING.md, examples]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /examples/*.py.md
markdown_extensions:
  - attr_list
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true

# hooks.py makes index.md and contributing.md from the files at the root, and adds the API reference.
nav:
  - Overview: index.md
  - Kernels:
      - tutorial.md
      - examples.md
      - language.md
      - math.md
      - launching.md
      - porting.md
  - Library:
      - arrays.md
      - algorithms.md
      - operators.md
      - random.md
  - Runtime:
      - runtime.md
      - memory.md
      - graphs.md
      - sharing.md
      - programs.md
      - interop.md
  - Devices:
      - devices.md
      - cuda.md
      - nvidia.md
      - opencl.md
      - system.md
  - Tools:
      - tools.md
      - debugging.md
      - profiling.md
  - Project:
      - performance.md
      - limits.md
      - architecture.md
      - contributing.md
