"""A tool that the demo serves beside the shop's, because it can be given more work than it has time for."""

from callyard import Toolbox

tools = Toolbox()


@tools.tool(soft_time_limit=1, max_retries=0)
def factorize(number: int) -> list[int]:
    """Return a number's prime factors."""
    factors, divisor = [], 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1
        else:
            factors.append(divisor)
            number //= divisor
    return [*factors, number] if number > 1 else factors
