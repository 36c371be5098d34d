"""Everything this worker serves. Each included toolbox keeps its own sandbox, variables and lifespan."""

from callyard import Toolbox
from workers import calculator, currency, documents, orders

tools = Toolbox()
tools.include(calculator.tools)
tools.include(orders.tools)
tools.include(currency.tools)
tools.include(documents.tools)
