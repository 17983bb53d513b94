"""Takes the OpenAI Agents SDK through a tool call and its result, on a real model on loopback.

unmask serve --model HuggingFaceTB/SmolLM2-360M-Instruct &
python scripts/try_agents_sdk.py http://127.0.0.1:7860/v1
"""

import os
import sys

os.environ |= {"OPENAI_BASE_URL": sys.argv[1], "OPENAI_API_KEY": "unused"}
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"  # or it sends the run to OpenAI

from agents import Agent, Runner, function_tool

cities: list[str] = []


@function_tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    cities.append(city)
    return "3 degrees, with snow"


instructions = "You do not know the weather. Always call the tool get_weather first."
agent = Agent(name="Assistant", instructions=instructions, tools=[get_weather])
answer = Runner.run_sync(agent, "Call get_weather for the city Oslo.").final_output
print(f"The tool was called for {cities}. The answer: {answer}")
sys.exit(not (cities and "snow" in answer))
