#!/usr/bin/env bash
# Gets Laneway as a stranger would, outside the checkout: from a git URL, and from the archives that
# `cargo package` makes. Then it follows the guides. Name some of those three parts to run only them.
# The builds are unoptimised, and share the outside crates that `cargo test --workspace` has built.
set -euo pipefail
cd "$(dirname "$0")/.."

checkout=$PWD
scratch=${XDG_CACHE_HOME:-$HOME/.cache}/laneway-ci/stranger
repository=$scratch/laneway
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target} CARGO_PROFILE_DEV_DEBUG=0
export PATH=$scratch/installed/bin:$PATH

# A repository of the working tree, so that what is not yet committed is tried too.
publish() {
    rm -rf "$repository"
    git init --quiet --initial-branch main "$repository"
    git ls-files -z --cached --others --exclude-standard | xargs -0 cp -P --parents -t "$repository"
    git -C "$repository" add --all
    # The same tree gives the same commit, and so is not built again.
    GIT_AUTHOR_DATE=2000-01-01T00:00Z GIT_COMMITTER_DATE=2000-01-01T00:00Z git -C "$repository" \
        -c user.name=CI -c user.email= -c commit.gpgsign=false commit --quiet --message "The tree"
}

# Runs a binary from an empty folder, on what must be inside it: presets, profiles and kernels.
try() (
    rm -rf "$scratch/elsewhere" && mkdir "$scratch/elsewhere" && cd "$scratch/elsewhere"
    "$1" demo --prompt-tokens 64 2>log | grep 'Longest pause' || { cat log && exit 1; }
    "$1" simulate --policy strata --profile two-cards --generate 5 | grep 'finished'
    grep --quiet __global__ "$1"
)

from_git() {
    cargo install --locked --git "file://$repository" laneway-cli \
        --debug --force --root "$scratch/installed" --target-dir "$CARGO_TARGET_DIR"
    try "$scratch/installed/bin/laneway"
}

from_archives() {
    local unpacked=$scratch/unpacked patches=() crate
    rm -rf "$unpacked" "$scratch/package" && mkdir "$unpacked"
    # Verifying would build each crate's outside crates again, with that crate's features alone.
    (cd "$repository" && cargo package --workspace --locked --no-verify --quiet --target-dir "$scratch")
    for crate in "$scratch"/package/*.crate; do
        tar --extract --touch --file "$crate" --directory "$unpacked"
    done
    for crate in "$unpacked"/*; do
        grep --quiet '^publish = false' "$crate/Cargo.toml" && continue
        cmp "$crate/LICENSE-MIT" "$checkout/LICENSE-MIT"
        cmp "$crate/LICENSE-APACHE" "$checkout/LICENSE-APACHE"
        cmp "$crate/README.md" "$checkout/README.md"
        patches+=(--config "patch.crates-io.$(basename "${crate%-*}").path='$crate'")
    done
    # The archive's lock file holds the outside crates' versions, and the patches replace ours.
    cargo build --manifest-path "$unpacked"/laneway-cli-*/Cargo.toml "${patches[@]}" \
        --config profile.dev.package.laneway-cpu.opt-level=3
    mv "$CARGO_TARGET_DIR/debug/laneway" "$scratch/built"
    rm -rf "$unpacked"
    try "$scratch/built"
}

guides() {
    rm -rf "$scratch/guides"
    "$checkout/.ci/checks/guides.py" "$repository" "$scratch/guides" "$checkout"/docs/guides/*.md
}

parts=("$@")
[ $# -gt 0 ] || parts=(from_git from_archives guides)
publish
cd "$scratch"
for part in "${parts[@]}"; do
    echo "-- $part, at $SECONDS s"
    "$part"
done
