#include "cli/launch/network.h"

#include "common/file.h"
#include "common/lines.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The parameters are {btl,oob}_tcp_if_{in,ex}clude, and in Open MPI 5 also prte_if_{in,ex}clude. */
static bool names_choice(const char *text) {
    return strstr(text, "_tcp_if_") || strstr(text, "prte_if_");
}

static bool file_chooses(const char *folder, const char *name) {
    Path path;
    Bytes text = {0};
    Lines lines;
    Error ignored;
    bool found = false;
    if (folder && path_join(&path, folder, name, &ignored) &&
        file_read_text(path.text, MIB, &text, &ignored) && lines_start(text, path.text, &lines, &ignored))
        for (char *line; !found && (line = lines_next(&lines));)
            found = names_choice(strsep(&line, "#"));
    free(text.data);
    return found;
}

/* Open MPI refuses an include beside an exclude, so we may not even add to its choice. */
static bool mpi_chooses(const char *mpirun) {
    for (char **entry = environ; *entry; entry++)
        if (strstr(*entry, "_MCA_") && names_choice(*entry))
            return true;
    Path folder;
    snprintf(folder.text, sizeof folder.text, "%.*s", (int)(strrchr(mpirun, '/') - mpirun), mpirun);
    return file_chooses(getenv("HOME"), ".openmpi/mca-params.conf") ||
           file_chooses(getenv("HOME"), ".prte/mca-params.conf") ||
           file_chooses(folder.text, "../etc/openmpi-mca-params.conf") ||
           file_chooses(folder.text, "../etc/prte-mca-params.conf") ||
           file_chooses("/etc/openmpi", "openmpi-mca-params.conf");
}

static bool find_shared_subnet(const Hosts *hosts, Interface *out) {
    Interface all[MAX_INTERFACES];
    int count = interfaces_list(all);
    for (const Host *host = hosts->items; count > 0 && host < hosts->items + hosts->count; host++) {
        uint32_t bits;
        if (host->is_local)
            continue;
        if (!hosts_resolve(host->name, &bits))
            return false;
        int kept = 0;
        for (int i = 0; i < count; i++)
            if (!all[i].is_loopback && ((all[i].bits ^ bits) & all[i].mask) == 0)
                all[kept++] = all[i];
        count = kept;
    }
    if (count > 0)
        *out = all[0];
    return count > 0;
}

bool network_choose(const Settings *settings, const Hosts *hosts, const char *mpirun, Network *out,
                    Error *err) {
    *out = (Network){0};
    Interface interface = {0};
    if (settings->interface[0]) {
        if (!interface_find(settings->interface, &interface, err))
            return false;
        if (interface.is_loopback && !hosts_are_local(hosts))
            return error_input(err, "other hosts cannot reach --interface %s. Name another",
                               settings->interface);
        snprintf(out->for_mpi, sizeof out->for_mpi, "%s", settings->interface);
    } else if (!hosts_are_local(hosts) && !mpi_chooses(mpirun) && find_shared_subnet(hosts, &interface)) {
        snprintf(out->for_mpi, sizeof out->for_mpi, "%s", interface.subnet);
    }
    memcpy(out->address, interface.address, sizeof out->address);
    return true;
}

bool network_free_port(int *out, Error *err) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t size = sizeof address;
    int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool ok = (probe >= 0 && bind(probe, (struct sockaddr *)&address, size) == 0 &&
               getsockname(probe, (struct sockaddr *)&address, &size) == 0) ||
              error_runtime(err, "cannot find a free port: %s", strerror(errno));
    if (probe >= 0)
        close(probe);
    *out = ntohs(address.sin_port);
    return ok;
}
