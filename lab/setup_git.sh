#!/bin/sh
# The lab's `git-latest` is a link to this. Under that name git itself would look for a command `latest`.
exec "${0%/*}/../bin/git" "$@"
