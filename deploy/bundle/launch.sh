#!/bin/sh
# Each program in bin/ is a copy of this. It tells Open MPI where the bundle lies, and runs its namesake in libexec/.
self=$0
[ ! -L "$self" ] || self=$(readlink -f "$self")
case $self in */*) ;; *) self=./$self ;; esac
name=${self##*/}
root=$(CDPATH='' cd -P -- "${self%/*}/.." && pwd) || exit 1

fail() {
    printf '%s: %s\n' "$name" "$1" >&2
    exit 2
}

case $root in *:*) fail "Open MPI cannot run from a folder with a colon in its path. Move $root" ;; esac

# Without getconf, the loader makes the same check in its own words.
oldest=@GLIBC_MINOR@
if glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null); then
    minor=${glibc#*.}
    [ "${minor%%.*}" -ge "$oldest" ] ||
        fail "this bundle needs glibc 2.$oldest or later, and this host has $glibc. Make the bundle on an older system"
fi

mpi_major=@MPI_MAJOR@ daemon=orted
[ "$mpi_major" = 4 ] || daemon=prted

# Open MPI puts this, unquoted, in the command that ssh hands to the other host's shell.
agent='' rest=$root/bin/$daemon
while [ -n "$rest" ]; do
    letter=${rest%"${rest#?}"} rest=${rest#?}
    case $letter in [!\ -\*\;-\?\[-^\`\{-~]) agent=$agent$letter ;; *) agent=$agent\\$letter ;; esac
done

export HWLOC_PLUGINS_PATH="$root/lib/hwloc"
export OPAL_PKGLIBDIR="$root/lib/openmpi" OPAL_PKGDATADIR="$root/share/openmpi" OPAL_SYSCONFDIR="$root/etc"
export PMIX_PKGLIBDIR="$root/lib/pmix" PMIX_PKGDATADIR="$root/share/pmix" PMIX_SYSCONFDIR="$root/etc"

if [ "$mpi_major" = 4 ]; then
    export OMPI_MCA_orte_launch_agent="$agent"
    # It insists on ssh even for a job on one host.
    if [ "$name" = mpirun ] && [ -z "${SLURM_JOB_ID-}" ] && ! command -v ssh >/dev/null; then
        case " $* " in *" -H "* | *-host* | *-machinefile*) ;; *) export OMPI_MCA_plm="${OMPI_MCA_plm-isolated}" ;; esac
    fi
else
    export PRTE_MCA_prte_launch_agent="$agent" OMPI_PRTERUN="$root/libexec/prterun"
    export PRTE_PKGLIBDIR="$root/lib/prte" PRTE_PKGDATADIR="$root/share/prte" PRTE_SYSCONFDIR="$root/etc"
    # It would otherwise send other hosts to the folder that it was built for.
    [ "$name" != mpirun ] || set -- --noprefix "$@"
fi
exec "$root/libexec/$name" "$@"
