#!/usr/bin/env bash
set -euo pipefail
shopt -s nullglob inherit_errexit

usage() {
    cat <<'END'
Usage: deploy/bundle.sh [--cuda [--no-nvidia]] [--build FOLDER] OUT.tar.gz

Packs the programs, the client library, the systemd units, Open MPI and the other libraries into one folder that
runs anywhere, without root. It takes them from this system, which must be Debian or derived from it.
The Open MPI is the one that the build found: version 4 or 5, from Debian or from conda.

  --cuda          add the CUDA plug-in, the GPU check, and NVIDIA's cudart, cuBLAS and NCCL
  --no-nvidia     leave those three out, for hosts that have their own
  --build FOLDER  pack what is built there (default: install what is missing, and build in build/)

Example: deploy/bundle.sh llm-cluster.tar.gz
END
}

fail() { printf 'bundle.sh: %s\n' "$*" >&2 && exit 2; }

source=$(cd "$(dirname "$0")/.." && pwd)
cuda='' nvidia=yes build='' out=''
while (($#)); do
    case $1 in
    -h | --help) usage && exit ;;
    --cuda) cuda=yes ;;
    --no-nvidia) nvidia='' ;;
    --build) (($# > 1)) || fail "--build needs a folder." && build=$2 && shift ;;
    -*) fail "unknown option '$1'; see --help." ;;
    *) [[ ! $out ]] || fail "give one file to write." && out=$1 ;;
    esac
    shift
done
[[ $out == *.tar.gz || $out == *.tgz ]] || fail "name the file to write, such as llm-cluster.tar.gz; see --help."
[[ $cuda || $nvidia ]] || fail "--no-nvidia goes with --cuda."
[[ -d $(dirname -- "$out") && -w $(dirname -- "$out") ]] || fail "cannot write in $(dirname -- "$out")."
command -v dpkg-query >/dev/null || fail "the libraries' licences come from dpkg, which this system lacks."

if [[ ! $build ]]; then
    build=$source/build
    "$source/deploy/packages.sh" build package
    "$source/deploy/build.sh" "$build"
fi
[[ -x $build/bin/llm-cluster ]] || fail "$build holds no build."
! grep -q '^LLM_SANITIZE:STRING=.' "$build/CMakeCache.txt" || fail "$build is built with sanitizers."
[[ ! $cuda || -e $build/lib/libllm_cuda.so ]] || fail "--cuda needs the CUDA Toolkit, which the build did not find."

work=$(mktemp -d)
trap 'rm -rf "$work" "$out.part"' EXIT
top=$("$build/bin/llm-cluster" --version | tr ' ' -)
root=$work/$top
mpirun=$(sed -n 's/^LLM_MPIRUN:[A-Z]*=//p' "$build/CMakeCache.txt")
[[ -x $mpirun ]] || fail "the build's mpirun, '$mpirun', is gone. Build again."
mpi_programs=${mpirun%/*}
mpi_folder() { "$mpi_programs/ompi_info" --path "$1" --parsable | cut -d: -f3; }
mpi_prefix=$(mpi_folder prefix)
mpi_libraries=$(mpi_folder libdir)
mpi_major=$("$mpirun" --version | sed -nE '1s/.*\) ([0-9]+).*/\1/p')

# Copies a file of this system's, and notes it for its licence.
take() {
    install -D -m "${3-644}" "$1" "$root/$2"
    realpath "$1" >>"$work/taken"
}

add_programs() {
    cmake --install "$build" --prefix "$root" --strip >/dev/null
    mkdir -p "$root/libexec"
    mv "$root"/bin/* "$root/libexec"
    # A unit can only name a fixed folder. A program that is built on the library finds it wherever it lies.
    sed -i -E 's,^(ExecStart=| +)(llm-[a-z]+|mpirun) ,\1/opt/llm-cluster/bin/\2 ,' "$root"/lib/systemd/system/*.service
    # shellcheck disable=SC2016 # this is pkg-config's variable
    sed -i 's|^Libs: |&-Xlinker -rpath=${libdir} |' "$root/lib/pkgconfig/llmclient.pc"
    [[ $cuda ]] || rm -rf "$root"/lib/libllm_cuda*.so "$root"/{libexec,share/llm-cluster}/gpu-check
}

# Of the fabrics' components only UCX's is kept; the others are for other hardware, or for MPI's files.
add_open_mpi() {
    local components data pmix file
    components=$(mpi_folder pkglibdir)
    data=$(mpi_folder pkgdatadir)
    take "$mpirun" libexec/mpirun 755
    if ((mpi_major < 5)); then
        take "$mpi_programs/orted" libexec/orted 755
    else
        take "$mpi_programs/prterun" libexec/prterun 755
        take "$mpi_programs/prted" libexec/prted 755
        for file in "$data"/../prte/help-*.txt; do take "$file" "share/prte/${file##*/}"; done
    fi
    pmix=$(realpath "$(libraries_of "$mpirun" "$components"/mca_pmix_ext*.so | grep /libpmix)")
    for file in "$components"/mca_*.so; do
        [[ ${file##*/} =~ _(ofi|openib|uct|mtl|io|fbtl|fcoll|fs|sharedfp|atomic|memheap|scoll|spml|sshmem|osc_ucx|monitoring)[_.] ]] ||
            take "$file" "lib/openmpi/${file##*/}"
    done
    for file in "$data"/help-*.txt; do take "$file" "share/openmpi/${file##*/}"; done
    for file in "${pmix%/*}"/{,pmix2/lib/}pmix/*.so; do take "$file" "lib/pmix/${file##*/}"; done
    for file in "${pmix%/*}"/{..,pmix2}/share/pmix/help-*.txt; do take "$file" "share/pmix/${file##*/}"; done
    install -D -m 644 -t "$root/etc" "$source/deploy/bundle/openmpi-mca-params.conf"
}

# Where the system has a library that Open MPI brings too, Open MPI's is taken.
libraries_of() { LD_LIBRARY_PATH=$mpi_libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} ldd "$@" | sed -nE 's/.* => (.+) \(0x[0-9a-f]+\)$/\1/p' | sort -u; }

binaries() { find "$root/libexec" "$root/lib" -type f \( -path "$root/libexec/*" -o -name '*.so*' \) "$@"; }

# glibc stays the host's, and so does UCX unless Open MPI itself is linked to it.
add_libraries() {
    local needing file
    mapfile -t needing < <(binaries ! -name '*_ucx.so')
    dpkg-query --listfiles libc6 | sed 's|.*/||' >"$work/glibc"
    {
        libraries_of "${needing[@]}"
        for file in "$root"/lib/openmpi/*_ucx.so; do libraries_of "$file" | grep /libmca_common; done
    } | while read -r file; do
        [[ $nvidia || ! ${file##*/} =~ ^lib(cudart|cublas|nccl) ]] || continue
        [[ -e $root/lib/${file##*/} ]] || grep -qxF "${file##*/}" "$work/glibc" || take "$file" "lib/${file##*/}"
    done
}

# NVIDIA's libraries look beside themselves already, and may only be passed on unchanged.
make_relocatable() {
    local file
    binaries ! -name 'libcu*' ! -name 'libnccl*' | while read -r file; do
        patchelf --set-rpath "\$ORIGIN/$(realpath --relative-to="${file%/*}" "$root/lib")" "$file"
    done
}

# conda lists each package's files in a record, which also says where its licences were unpacked.
add_conda_licences() {
    local record package unpacked
    awk -v prefix="$mpi_prefix/" 'index($0, prefix) == 1 { print "\"" substr($0, length(prefix) + 1) "\"" }' \
        "$work/taken" >"$work/conda"
    grep -lFf "$work/conda" "$mpi_prefix"/conda-meta/*.json | while read -r record; do
        package=$(basename "$record" .json)
        unpacked=$(sed -nE 's/^ *"extracted_package_dir": "(.*)",?$/\1/p' "$record")
        [[ -d $unpacked/info ]] || fail "conda's cache has lost $package, and its licence with it. Install it again."
        find "$unpacked" -type f -path '*/licenses/*' -exec cat {} + >"$root/licenses/$package"
        printf '%s is from conda, under %s\n' "$package" "$(sed -nE 's/^ *"license": "(.*)",?$/\1/p' "$record")"
    done >>"$root/licenses/SOURCES"
}

add_licences() {
    local file package
    mkdir "$root/licenses"
    cp -rL /usr/share/common-licenses "$root/licenses/common"
    sort -u "$work/taken" | while read -r file; do
        printf '%s\n' "$file" "${file#/usr}"
    done | { xargs -d '\n' dpkg-query --search 2>/dev/null || true; } | cut -d: -f1 | sort -u | while read -r package; do
        cp "/usr/share/doc/$package/copyright" "$root/licenses/$package"
        # shellcheck disable=SC2016 # these are dpkg's variables
        dpkg-query --show --showformat='${Package} is from the source package ${source:Package} ${source:Version}\n' "$package"
    done >"$root/licenses/SOURCES"
    if [[ -d $mpi_prefix/conda-meta ]]; then
        add_conda_licences
    elif ! dpkg-query --search "$(realpath "$mpirun")" >/dev/null 2>&1; then
        echo "bundle.sh: warning: no package owns $mpirun. Add Open MPI's licences before you pass the bundle on." >&2
    fi
    [[ $cuda && $nvidia ]] || return 0
    file=$(grep -m1 /libcublas "$work/taken")
    find "${file%/*}/.." /usr/share/doc -maxdepth 4 -type f -regextype posix-extended \
        -iregex '.*(/EULA.txt|(cublas|cudart|cuda_runtime|nccl).*/(licen[cs]e[^/]*|copyright))' \
        -exec cat {} + >"$root/licenses/nvidia"
    [[ -s $root/licenses/nvidia ]] || fail "NVIDIA's licences are not with its libraries, so those cannot be passed on."
}

add_launchers() {
    local minor file
    minor=$(binaries -exec objdump -p {} + | sed -nE 's/.* GLIBC_2\.([0-9]+).*/\1/p' | sort -n | tail -n 1)
    for file in "$root"/libexec/*; do
        [[ $file == */prterun ]] ||
            sed "s/@GLIBC_MINOR@/$minor/g; s/@MPI_MAJOR@/$mpi_major/" "$source/deploy/bundle/launch.sh" >"$root/bin/${file##*/}"
    done
    chmod 755 "$root"/bin/*
    sed "s/@GLIBC_MINOR@/$minor/g" "$source/deploy/bundle/README.txt" >"$root/README.txt"
}

add_programs
add_open_mpi
add_libraries
make_relocatable
add_licences
add_launchers
(cd "$root" && find . -type f -print0 | sort -z | xargs -0 sha256sum) >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" "$root"
tar -C "$work" --owner=0 --group=0 --mode=go=rX --sort=name -cz "$top" >"$out.part"
mv -- "$out.part" "$out"
echo "bundle.sh: wrote $out, $(du -h -- "$out" | cut -f1)" >&2
