/* Text that the parser must refuse, and what it says. */
#include "tests/tc/support.h"

#define HEAD "def f(float(N) X, int8(N) I) -> (Y) {\n"

static void assert_refused(const char *source, const char *message) {
  otc_tc tc;
  assert_fails(otc_tc_parse_in(source, &source, &tc), message);
  otc_tc_release(&tc);
}

TEST(messages) {
  static const char *const rows[][2] = {
      {"", "line 1, column 1: expected 'def', but the text ends"},
      {"\xef\xbb\xbf def (", "line 1, column 6: expected the comprehension's name, found '('"},
      {"def f(\r\n\r\n\treel(N) X)", "line 3, column 2: expected a type, found 'reel'"},
      {"def f(float X, float X)", "column 22: 'X' is declared twice"},
      {"def f(float exp)", "'exp' is a function"},
      {"def f(float where)", "'where' cannot be used as a name"},
      {"def f(float(1.5) X)", "must be of type index, not float"},
      {"def f() -> (Y) with N = -1", "expected a whole number"},
      {"def f() -> (Y) with N = 1, N = 2", "'N' has two values"},
      {HEAD "}", "line 2, column 1: the output 'Y' is never written"},
      {HEAD "Y = 1 /* }", "column 7: this comment is never closed"},
      {HEAD "Y = /* \xc3\xa9 */ \xc3\xa9 }", "column 13: expected an expression, found '\xc3\xa9'"},
      {HEAD "Y = \x01 }", "found the byte 0x01"},
      {HEAD "Y = 0x10 }", "found '0x10'"},
      {HEAD "Y(i) -= X(i) }", "column 6: expected '=' or a reduction"},
      {HEAD "Y(i) = Z(i) }", "column 8: there is no tensor or function 'Z'"},
      {HEAD "Y(i) = X(i, i) }", "'X' takes 1 subscript, not 2"},
      {HEAD "Y(i) = X }", "'X' takes 1 subscript, not 0"},
      {HEAD "Y(i) = pow(X(i)) }", "'pow' takes 2 operands, not 1"},
      {HEAD "Y(i) = X(X(i)) }", "a subscript must be an integer, not float"},
      {HEAD "Y(i) = X(i) & 1 }", "column 13: '&' does not take float"},
      {HEAD "Y(i) = I(i) + 128 }", "column 15: 128 does not fit in int8"},
      {HEAD "Y = uint8(-1) }", "-1 does not fit in uint8"},
      {HEAD "Y = 1e39 }", "1e39 does not fit in float"},
      {HEAD "Y = 99999999999999999999 }", "does not fit in index"},
      {HEAD "Y = X.1 }", "'X' has rank 1, so no axis 1"},
      {HEAD "Y = X(i) }", "'i' is not an index of the target"},
      {HEAD "Y(i) = 1 }", "nothing gives the range of 'i'"},
      {HEAD "Y(i) +=! X(i + k) }", "nothing gives the range of 'i'"},
      {HEAD "Y(i) = Y(i) + X(i) }", "'Y' is used before it is written"},
      {HEAD "Y = X(0)\nY, P argmax= X(i), i }", "only some of the targets have a value to update"},
      {HEAD "Y(i) = i >= 2 ? X(i - 2) : 1 }", "nothing gives the range of 'i'"},
      {HEAD "Y(i) = _parity(X(i)) }", "there is no tensor or function '_parity'"},
      {"def f(float(k) X, int32 k)", "'k' is a size, so it cannot be a scalar"},
      {HEAD "\tY = /* \xc3\xa9 */ Z(0)\r\n}", "'Z'\n Y = /* \xc3\xa9 */ Z(0)\n             ^"},
      {HEAD "Y = /*\x1b*/ Z(0) #\x7f\n}", "'Z'\nY = /*\\x1b*/ Z(0) #\\x7f\n             ^"},
      {HEAD "X(i) = 1 }", "'X' is an input"},
      {HEAD "Y(i + 1) = X(i) }", "'Y' must be declared"},
      {HEAD "Y = 0\nY += X(i) }", "line 3, column 6: 'Y' holds index, so this float needs a cast"},
      {HEAD "Y = true\nY += X(i) > 0 }", "'+=' does not take bool"},
      {HEAD "Y = standard_gamma() }", "'standard_gamma' takes 1 operand, not 0"},
      {HEAD "Y(i) = 1 where i in 0:index(standard_gamma(9)) }", "a dimension or bound may use only sizes"},
      {HEAD "Y argmax=! X(i) }", "'argmax=' takes 2 on each side, not 1 and 1"},
      {HEAD "Y, Y argmax=! X(i), i }", "'Y' is a target twice"},
      {HEAD "Y, P argmax=! X(i), X(i) }", "'argmax=' does not take float"},
      {HEAD "Y +=! X(i) scan i }", "a scan needs"},
      {HEAD "Y +=! X(i) where i in 0:1, i in 0:2 }", "'i' has two ranges"},
      {HEAD "Y(i) +=! X(k) where k in 0:i }", "may use only sizes, numbers and integer scalar inputs"},
      {HEAD "Y +=! X(N) where N in 0:2 }", "'N' is a size"},
      {HEAD "Y = a where a = 1, a = 2 }", "'a' is already defined"},
      {HEAD "Y +=! X(a) where a = b + 1, b = 2 }", "'b' is used before it is defined"},
      {HEAD "Y +=! X(i) where exists I(j) }", "the statement does not use 'j'"},
  };
  for (size_t i = 0; i < OTC_COUNT(rows); i++) assert_refused(rows[i][0], rows[i][1]);
}

TEST(depth_is_bounded) {
  static const char *const rows[][2] = {
      {"(", "nests more than"}, {"-", "nests more than"}, {"1+", "nests more than"}};
  otc_text source = {0};
  for (size_t i = 0; i < OTC_COUNT(rows); i++) {
    otc_text_printf(&source, HEAD "Y = ");
    for (int k = 0; k < 100000; k++) otc_text_printf(&source, "%s", rows[i][0]);
    assert_refused(source.data, rows[i][1]);
    otc_text_release(&source);
  }
  otc_text_printf(&source, HEAD "Y = a20000 where a0 = X(0)");
  for (int k = 0; k < 20000; k++) otc_text_printf(&source, ", a%d = -a%d", k + 1, k);
  assert_refused(source.data, "a chain of more than");
  otc_text_release(&source);
}

/* Each damaged text either fails with a position, or means something that prints and parses back. */
TEST(damaged_text) {
  const char *whole =
      HEAD "float(N) T\nT(I(k)) +=! k < 2 ? fmax(X(k), v) : 0.5 where v = X(X.0 - 1), k in 0:N\n"
           "Y(i), P(i) argmax=! T(i), i scan i where exists X(2 * i) }";
  for (int cut = 0; whole[cut]; cut++)
    for (int length = 1; length <= 4; length++) {
      otc_text text = {0};
      otc_text_printf(&text, "%.*s%s", cut, whole, whole + cut + strnlen(whole + cut, (size_t)length));
      const char *source = text.data;
      otc_tc tc;
      otc_status status = otc_tc_parse_in(source, &source, &tc);
      if (status)
        assert_fails(status, ", column ");
      else
        free(print_checked(&tc));
      otc_tc_release(&tc);
      otc_text_release(&text);
    }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(messages), cmocka_unit_test(depth_is_bounded),
                                     cmocka_unit_test(damaged_text)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
