# The guest's side of habits.go. Arguments: the step, the shell, the time zone, and the locales.
step=$1 shell=$2 zone=$3
shift 3
zone_file=/usr/share/zoneinfo/$zone

has_locale() {
	[ -d "/usr/lib/locale/${1%%.*}.utf8${1#*.UTF-8}" ] || [ "$(LC_ALL=$1 locale charmap 2>&1)" = UTF-8 ]
}
source_of() { source=${1%%.*}${1#*.UTF-8}; }

case $step in
probe) # Prints what the guest has. Its input is a .zshrc.
	if [ -n "$shell" ] && path=$(command -v "$shell"); then
		printf 'shell %s\n' "$path"
		case $shell in
		zsh) [ -e ~/.zshrc ] || cat >~/.zshrc ;;
		# Without this folder, fish starts by searching for manuals.
		fish) [ -d ~/.cache/fish/generated_completions ] || mkdir -p ~/.cache/fish/generated_completions ;;
		esac
	fi
	# What an image sets for itself holds.
	if [ -n "${TZ-}" ]; then echo own zone; elif [ -f "$zone_file" ]; then echo zone; fi
	[ "$LANG" = C.UTF-8 ] && [ -z "${LC_ALL-}" ] || exit 0
	for locale; do
		source_of "$locale"
		if has_locale "$locale"; then
			printf 'locale %s\n' "$locale"
		elif [ -f "/usr/share/i18n/locales/$source" ]; then
			echo can compile
		fi
	done
	;;
supply) # Runs as root. Its input is the zone's file.
	if [ -n "$zone" ] && [ ! -f "$zone_file" ]; then
		mkdir -p "${zone_file%/*}" && cat >"$zone_file.new" && [ -s "$zone_file.new" ] && mv "$zone_file.new" "$zone_file"
	fi
	for locale; do
		source_of "$locale"
		! has_locale "$locale" && [ -f "/usr/share/i18n/locales/$source" ] || continue
		# A half-made locale must not be found.
		mkdir -p /usr/lib/locale && localedef --no-archive -i "$source" -f UTF-8 /usr/lib/locale/new &&
			mv /usr/lib/locale/new "/usr/lib/locale/${locale%%.*}.utf8${locale#*.UTF-8}"
	done
	;;
esac
