#include "ir/loop/intrinsic.h"

#include <map>

#include "tecc/error.h"

namespace tecc {
namespace {

using Form = Signature::Form;

std::map<std::string, const Intrinsic*, std::less<>>& declared() {
  static auto* const by_name = new std::map<std::string, const Intrinsic*, std::less<>>;
  return *by_name;
}

bool fits(Expr argument, const Parameter& parameter) {
  if (parameter.is_address() != (argument->kind == ExprKind::kAddress)) return false;
  if (parameter.use == Parameter::Use::kImmediate && argument->kind != ExprKind::kConstant) {
    return false;
  }
  return parameter.type.value_or(argument.type()) == argument.type();
}

Signature of_one_vector() {
  return {Form::kScalar, {Parameter::value(DType::kF32)}};
}

const Intrinsic reduce_add("reduce_add_vf32", of_one_vector());
const Intrinsic reduce_integers("reduce_add_vi32",
                                {Form::kScalar, {Parameter::value(DType::kI32)}});
const Intrinsic reduce_mul("reduce_mul_vf32", of_one_vector());
const Intrinsic reduce_min("reduce_min_vf32", of_one_vector());
const Intrinsic reduce_max("reduce_max_vf32", of_one_vector());

}  // namespace

Intrinsic::Intrinsic(std::string name, Signature signature)
    : name_(std::move(name)), signature_(std::move(signature)) {
  const bool is_new = declared().emplace(name_, this).second;
  TECC_ASSERT(is_new);
}

const Intrinsic* Intrinsic::named(std::string_view name) {
  const auto found = declared().find(name);
  return found == declared().end() ? nullptr : found->second;
}

Expr Intrinsic::operator()(Exprs arguments, int lanes) const {
  const std::vector<Parameter>& parameters = signature_.parameters;
  if (arguments.size() != parameters.size()) {
    refuse(name_, " takes ", parameters.size(), " arguments, and not ", arguments.size());
  }
  const bool is_elementwise = signature_.form == Form::kElementwise;
  for (size_t k = 0; k < arguments.size(); ++k) {
    // An elementwise function's values are alike, unless it declares their types.
    const bool is_like_first =
        parameters[k].is_address() ||
        ((parameters[k].type || arguments[k].type() == arguments[0].type()) &&
         arguments[k]->lanes == arguments[0]->lanes);
    if (!fits(arguments[k], parameters[k]) || (is_elementwise && !is_like_first)) {
      refuse(name_, " cannot take ", arguments[k], " as its argument ", k);
    }
  }
  DType type = DType::kBool;
  if (signature_.form != Form::kStatement) {
    type = signature_.result ? *signature_.result : arguments.at(0).type();
  }
  return make_expr({.kind = ExprKind::kIntrinsic,
                    .type = type,
                    .lanes = is_elementwise ? arguments[0]->lanes : lanes,
                    .intrinsic = this,
                    .operands = std::move(arguments)});
}

namespace intrinsics {

const Intrinsic fma("fma", {Form::kElementwise, std::vector(3, Parameter::value())});
const Intrinsic load_where("load_where",
                           {Signature::Form::kVector,
                            {Parameter::reads(DType::kF32), Parameter::value(DType::kBool)},
                            DType::kF32});
const Intrinsic first_lanes("first_lanes",
                            {Form::kVector, {Parameter::value(DType::kI64)}, DType::kBool});

const Intrinsic& reduce_lanes(Fn combiner, DType type) {
  switch (combiner) {
    case Fn::kAdd: return type == DType::kF32 ? reduce_add : reduce_integers;
    case Fn::kMul: return reduce_mul;
    case Fn::kMin: return reduce_min;
    case Fn::kMax: return reduce_max;
    default: internal_error(info_of(combiner).name, " is no combiner");
  }
}

const Intrinsic cp_async("cp_async", {Form::kStatement,
                                      {Parameter::writes(), Parameter::reads(),
                                       Parameter::value(DType::kBool)}});
const Intrinsic cp_async_commit("cp_async_commit", {Form::kStatement});
const Intrinsic cp_async_wait("cp_async_wait", {Form::kStatement, {Parameter::immediate()}});
const Intrinsic wgmma_wait("wgmma_wait", {Form::kStatement, {Parameter::immediate()}, {}, true});
const Intrinsic fence_proxy_async("fence_proxy_async", {Form::kStatement});

}  // namespace intrinsics
}  // namespace tecc
