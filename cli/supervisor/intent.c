#include "cli/supervisor/intent.h"

#include <string.h>

static const Settings UNSET = {.replicas = 1, .dtype = DTYPE_AUTO};

static void copy_settings(Settings *to, const Settings *from, SettingSet which) {
    for (SettingId id = 0; id < SETTING_COUNT; id++) {
        const Option *option = settings_option(id);
        if (which & SETTING_BIT(id))
            memcpy((char *)to + option->offset, (const char *)from + option->offset, option->size);
    }
}

void intent_forget_model(Settings *settings) {
    SettingSet of_hosts = SETTING_BIT(SETTING_HOSTFILE) | SETTING_SPAN(SETTING_DEVICE, SETTING_THREADS) |
                          SETTING_BIT(SETTING_MAX_TOKEN_GAP) | SETTING_BIT(SETTING_SPECULATE);
    copy_settings(settings, &UNSET, (SETTINGS_OF_LOAD | SETTING_BIT(SETTING_TRACE)) & ~of_hosts);
}

void intent_amend(Settings *settings, const Settings *given, SettingSet which) {
    SettingSet split = SETTING_SPAN(SETTING_TP, SETTING_PP);
    bool follows_hostfile = settings->ranks == 0 && which & SETTING_BIT(SETTING_HOSTFILE);
    if (which & (SETTING_BIT(SETTING_RANKS) | split) || follows_hostfile) {
        /* Without a hostfile, the split may be all that says how many ranks there are. */
        if (!settings->ranks && !settings->hostfile[0] && !follows_hostfile && (settings->tp || settings->pp))
            settings->ranks = MAX(settings->tp, 1) * MAX(settings->pp, 1);
        copy_settings(settings, &UNSET, split);
    }
    if (which & SETTING_BIT(SETTING_MODEL)) /* These suit one model, and may not suit the next. */
        copy_settings(settings, &UNSET, SETTING_BIT(SETTING_ADAPTER) | SETTING_BIT(SETTING_DRAFT_MODEL));
    if (which & SETTING_BIT(SETTING_DTYPE) && given->dtype != settings->dtype)
        copy_settings(settings, &UNSET, SETTING_BIT(SETTING_GROUP_SIZE));
    copy_settings(settings, given, which);

    if (which & SETTING_BIT(SETTING_RANKS) || !(which & split))
        return;
    int least = MAX(settings->tp, 1) * MAX(settings->pp, 1);
    bool suits = settings->tp ? settings->ranks % settings->tp == 0 : settings->ranks >= settings->pp;
    if ((settings->tp && settings->pp) || (settings->ranks && !suits))
        settings->ranks = least;
}

void intent_take_paths(Settings *settings, const Settings *planned) {
    copy_settings(settings, planned, SETTINGS_OF_MODEL | SETTING_BIT(SETTING_DRAFT_MODEL));
}

bool intent_without(const Intent *intent, const bool *lost, Intent *out, Error *err) {
    const Hosts *hosts = &intent->hosts;
    Settings *settings = &out->settings;
    *out = *intent;
    int ranks = settings->ranks ? settings->ranks : hosts->slots;
    Range all_ranks = {0, ranks * settings->replicas};
    int kept_ranks = 0;
    out->hosts.count = out->hosts.slots = 0;
    for (int i = 0; i < hosts->count; i++) {
        if (lost[i])
            continue;
        out->hosts.items[out->hosts.count++] = hosts->items[i];
        out->hosts.slots += hosts->items[i].slots;
        kept_ranks += hosts_count_ranks(hosts, i, all_ranks);
    }
    if (out->hosts.count == hosts->count)
        return true;
    if (out->hosts.count == 0)
        return error_runtime(err, "no host is left");

    int capacity = MAX(kept_ranks, out->hosts.slots);
    if (capacity < settings->min_ranks)
        return error_runtime(err, "the other hosts have room for %d rank%s, and --min-ranks is %d", capacity,
                             capacity == 1 ? "" : "s", settings->min_ranks);
    settings->ranks = MIN(ranks, capacity);
    settings->replicas = MIN(settings->replicas, capacity / settings->ranks);
    if (settings->ranks < ranks)
        settings->tp = settings->pp = 0;
    return true;
}
