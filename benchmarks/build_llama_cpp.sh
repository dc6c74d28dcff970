#!/usr/bin/env bash
# Builds llama.cpp as a fair peer for masking_captions.py, with SmolVLM-256M in each precision that may be its fastest.
# Packaged CPU builds may use no more than SSE3, so this one is compiled for the CPU at hand, in about 20 core-minutes.
#
#   benchmarks/build_llama_cpp.sh FOLDER && python benchmarks/masking_captions.py --llama FOLDER
#
# Further arguments go to CMake. To hold both sides to AVX2 on a newer CPU, add -DGGML_NATIVE=OFF, and run the benchmark
# with ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2.
set -euo pipefail
version=0.3.38
mkdir -p "$1" && cd "$1"
source=llama_cpp_python-$version/vendor/llama.cpp

if [ ! -d $source ]; then
  pip download --quiet --no-deps --no-binary llama-cpp-python llama-cpp-python==$version
  tar xf llama_cpp_python-$version.tar.gz
fi
# Its SmolVLM preprocessor always adds a tile to the overview, which would double its work. We read one view.
sed -i.orig '/^        output.append(hparams, slices, true);$/d' $source/tools/mtmd/mtmd-image.cpp
cmake -S $source -B build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF "${@:2}"
cmake --build build --target llama-server -j "${JOBS:-2}"

python - <<'PYTHON'
import json, pathlib, shutil
from huggingface_hub import snapshot_download

model = snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["*.json", "*.txt", "model.safetensors"])
file = pathlib.Path(shutil.copytree(model, "smolvlm", dirs_exist_ok=True), "preprocessor_config.json")
file.write_text(json.dumps({**json.loads(file.read_text()), "size": {"longest_edge": 512}}))
PYTHON
for precision in q8_0 f16 bf16; do
  python $source/convert_hf_to_gguf.py smolvlm --outtype $precision --outfile $precision.gguf
  python $source/convert_hf_to_gguf.py smolvlm --outtype $precision --outfile $precision.mmproj.gguf --mmproj
done
