#pragma once

#include "ir/schedule/strategy.h"

namespace tecc {

/// The target for `native`, `x86-64`, `x86-64-v2`, `-v3` or `-v4`, or `aarch64`. Extensions follow
/// with a plus each, as in `x86-64-v4+avx512vnni`. They are among its features, and not in its
/// name.
Target cpu_target(const std::string& arch);

/// What lets a C compiler use a feature, if that is an extension rather than part of a level.
std::optional<std::string> flag_of_extension(std::string_view feature);

/// "x86_64" or "aarch64", as in the name of a C compiler's target.
std::string family_of(const Target& target);
/// Whether the target is a processor of another family than the one that tecc runs on.
bool is_foreign(const Target& target);

}  // namespace tecc
