#!/bin/sh
# A sandbox has no browser. A sign-in that leads back here is left for Cohort, which offers it to you.
printf 'Open this in your browser: %s\n' "$1" >&2
case $1 in
http*\?*localhost* | http*\?*127.0.0.1* | http*\?*%3A%3A1*) umask 077 && printf %s "$1" >/tmp/.cohort-opened ;;
*) exit 1 ;; # The program then shows its link by itself.
esac
