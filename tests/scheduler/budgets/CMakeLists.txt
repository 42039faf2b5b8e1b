gpurota_test(budgets_test SOURCES budgets_test.cc LIBRARIES gpurota_budgets)
