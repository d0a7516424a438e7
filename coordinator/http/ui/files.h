/* The page at /ui. The build makes these strings from the files in this folder. */
#pragma once

extern const char UI_HTML[], UI_CSS[], UI_SCRIPT[];

/* The page may use only its own script and style, may talk only to this server, and cannot turn a string into
 * markup. The one image is its icon. */
#define UI_POLICY                                                                                  \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
